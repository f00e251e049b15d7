import os

import numpy as np
import polars as pl
import pytest

import causalrff
from benchmarks.ihdp import ihdp_world
from benchmarks.stroke import STUDY, stroke_sites

pytestmark = pytest.mark.skipif(
    "CAUSALRFF_DATA" not in os.environ, reason="CAUSALRFF_DATA does not name the public data"
)


@pytest.mark.parametrize(
    ("confounding", "target"),
    [("measured", 0.95), pytest.param("latent", 1.05, marks=pytest.mark.slow)],
)
def test_ihdp_with_three_sources(confounding, target):
    errors = []
    for replicate in range(1, 9):
        world = ihdp_world(replicate, sources=3)
        effects = world.predicted_effects(world.fit(confounding))
        assert effects.std() > 0.05
        errors.append(np.sqrt(np.mean((effects - world.test.effect) ** 2)))
    assert np.mean(errors) <= target


@pytest.mark.slow
@pytest.mark.long
def test_the_stroke_trial_s_largest_countries_over_grpc():
    result = causalrff.simulate(STUDY, stroke_sites(least_rows=200), transport="grpc")
    assert len(result.results.sites) == 17
    assert result.effects["crude"].estimate == pytest.approx(-0.0142, abs=0.00005)
    assert result.effects["causalrff"].estimate == pytest.approx(-0.013, abs=0.005)


@pytest.mark.slow
def test_the_stroke_protocol_agrees_with_the_pooled_rows():
    sites = stroke_sites(least_rows=700)
    del sites["UK"]  # which would double the time
    found = causalrff.diagnose(STUDY.with_name("protocol.toml"), sites).unblind().results
    pooled = pl.concat(sites.values()).cast({"TD": float, "RDELAY": float})

    def crude(rows, risk):
        return risk(rows.filter(RXASP="Y")) - risk(rows.filter(RXASP="N"))

    def dependent(arm):
        return (arm["DEAD_OR_DEPENDENT"] == "Y").mean()

    def kaplan_meier(arm):
        days, died = arm["TD"].to_numpy(), arm["DIED"].to_numpy() == "1"
        times = np.unique(days[died & (days <= 150)])
        return 1 - np.prod([1 - np.mean((died & (days == t))[days >= t]) for t in times])

    effects = [found.effects[found.primary], *(e.effect for e in found.secondary + found.analyses)]
    expected = [
        crude(pooled, dependent),
        crude(pooled, lambda arm: (arm["ID14"] == "1").mean()),
        crude(pooled, kaplan_meier),
        crude(pooled.filter(pl.col("RDELAY") <= 24), dependent),
        crude(pooled, dependent),
    ]
    for effect, value in zip(effects, expected, strict=True):
        assert abs(effect.estimate - value) < effect.std_error


@pytest.mark.slow
def test_each_dose_of_heparin_agrees_with_the_pooled_rows():
    sites = stroke_sites(least_rows=700)
    del sites["UK"]  # which would double the time
    found = causalrff.simulate(STUDY.with_name("heparin.toml"), sites).comparisons
    pooled = pl.concat(sites.values()).drop_nulls("RATRIAL")
    assert [each.arm for each in found] == ["L", "M"]
    for each in found:
        arms = pooled.filter(RXHEP="N"), pooled.filter(RXHEP=each.arm)
        pairs = (each.effect, "DEAD_OR_DEPENDENT", "Y"), (each.secondary[0].effect, "ID14", "1")
        for effect, column, event in pairs:
            none, given = ((arm[column] == event).mean() for arm in arms)
            assert abs(effect.estimate - (given - none)) < effect.std_error
