"""A site that restarts keeps its books and nothing else. No cache may change a digit."""

import pytest
from threadpoolctl import threadpool_limits

from benchmarks.survival_worlds import SURVIVAL_WORLDS
from benchmarks.worlds import family_world
from causalrff.client.site.gate import Gate
from causalrff.common.queries.rows import Rows
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation import memory


class Restarting(Gate):
    """Answers each request from new rows, with no cache."""

    def __init__(self, *arguments):
        self._arguments = arguments

    def answer(self, name, request):
        rows, *rest = self._arguments
        fresh = Rows(rows.study, rows.cohort, rows.site, min_cell=rows.min_cell, cache_bytes=0)
        return Gate(fresh, *rest).answer(name, request)


def outcome(world, confounding):
    study = world.study(confounding, model={"frequencies": 8})
    federation = memory.MemoryFederation(study, world.cohorts(study))
    with threadpool_limits(1):
        results, model = estimate(federation, lambda *_: None)
    return results, model.with_own_weights(federation.own_weights()).to_bytes()


@pytest.mark.parametrize(
    ("binary", "confounding"),
    [
        (True, "measured"),
        pytest.param(False, "measured", marks=pytest.mark.slow),
        pytest.param(False, "latent", marks=pytest.mark.slow),
    ],
)
def test_a_restart_before_every_round_changes_no_digit(monkeypatch, binary, confounding):
    world = family_world(0, [500, 450], [0, 0], inputs=4, binary=binary)
    for site in world.sites:
        if not binary:
            site.outcome[:] += 2 * (site.covariates[:, 0] > 0.5)
        site.outcome[-20:] = site.covariates[:15, 1] = float("nan")
    expected = outcome(world, confounding)
    monkeypatch.setattr(memory, "Gate", Restarting)
    found = outcome(world, confounding)
    assert found[0].model_dump() == expected[0].model_dump()
    assert found[1] == expected[1]


@pytest.mark.slow
def test_nor_in_a_survival_study(monkeypatch):
    world = SURVIVAL_WORLDS["competing"]
    cohorts, plan = world.draw(0, [300, 250]), {"model": {"frequencies": 8}}
    expected = world.fit(cohorts, **plan)
    monkeypatch.setattr(memory, "Gate", Restarting)
    found = world.fit(cohorts, **plan)
    assert found.results.model_dump() == expected.results.model_dump()
    assert found.model.to_bytes() == expected.model.to_bytes()
