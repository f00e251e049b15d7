"""A large study's rough first steps and held curvature, against Newton's method in full."""

import numpy as np
import pytest

from benchmarks.worlds import family_world
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.models.nuisance import OUTCOME
from causalrff.common.queries import home_fit
from causalrff.common.queries.fit import FIT, FitRequest, Wanted
from causalrff.common.queries.rows import Rows
from causalrff.server.pipeline import newton
from tests.server.pipeline.stages import fitted

PLAN = {"model": {"frequencies": 64}}


def world_with_a_cut(jump):
    """A risk that jumps in the logit for a twentieth of the patients."""
    world, random = family_world(5, [5000] * 2, [0] * 2, binary=True), np.random.default_rng(0)
    for site in world.sites:
        x = site.covariates
        logit = 1.2 * x[:, 0] + np.sin(2 * x[:, 1]) - 2 + site.treatment * (0.5 + 0.5 * x[:, 2])
        site.outcome[:] = random.random(len(x)) < sigmoid(logit + jump * (x[:, 3] > 1.6))
    return world


@pytest.fixture(scope="module", params=[0, 3])
def large(request):
    world = world_with_a_cut(request.param)
    return request.param, world, *fitted(world, **PLAN)


def test_they_end_where_full_steps_do(large, monkeypatch):
    jump, world, _, fit, rows = large
    wanted = [step.wanted for step in fit.finals[0].state.paths[0].steps]
    assert wanted[:4] == [Wanted.LEADING] * 3 + [Wanted.ALL] and Wanted.TERMS in wanted
    assert (wanted.count(Wanted.ALL) > 1) == bool(jump) and fit.converged
    quick = fit.finals[0].at_home(rows[0])[OUTCOME]

    monkeypatch.setattr(newton, "takes_shortcuts", lambda *_: False)
    monkeypatch.setattr(home_fit, "_LARGEST_DRIFT", -1)
    _, fit, rows = fitted(world, **PLAN)
    full = fit.finals[0].at_home(rows[0])[OUTCOME]
    assert np.mean(np.abs(quick.fitted(0) - full.fitted(0)) / full.errors(0)) < 0.2
    assert np.mean(np.abs(quick.errors(0) / full.errors(0) - 1)) < 0.1


def test_a_site_that_restarts_gives_the_same_bits(large):
    _, _, study, fit, (rows, _) = large
    (final,) = fit.finals
    steps = final.state.paths[0].steps
    steady, wanted = Rows(study, rows.cohort, rows.site), np.array([Wanted.TERMS, Wanted.NOTHING])
    FIT.compute(steady, FitRequest(final.state, wanted + np.array([1, 0]), steps[-1].terms))
    # It has since found another curvature, which no step used.
    request = FitRequest(final.state, wanted, steps[-1].terms)
    restarted = Rows(study, rows.cohort, rows.site, cache_bytes=0)
    assert FIT.compute(steady, request).digest == FIT.compute(restarted, request).digest
    first, second = (final.at_home(each)[OUTCOME].kept for each in (steady, restarted))
    assert first.digest == second.digest


def test_rows_past_those_that_are_lent_are_in_the_site_s_own_curvature(monkeypatch):
    monkeypatch.setattr("causalrff.common.queries.fit.LENDING_CHUNKS", 1)
    world = family_world(6, [5000], [0])
    study, fit, (rows,) = fitted(world, model={"frequencies": 8})
    reused = fit.finals[0].at_home(rows)[OUTCOME]
    monkeypatch.setattr(home_fit.HomeFit, "_close_curvature", lambda _: None)
    afresh = fit.finals[0].at_home(Rows(study, rows.cohort, rows.site))[OUTCOME]
    np.testing.assert_allclose(reused.mean, afresh.mean, atol=1e-4)
    np.testing.assert_allclose(reused.errors(0), afresh.errors(0), rtol=1e-4)
