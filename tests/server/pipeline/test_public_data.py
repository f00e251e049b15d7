import os

import numpy as np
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
def test_the_stroke_trial_s_largest_countries_over_grpc():
    result = causalrff.simulate(STUDY, stroke_sites(least_rows=200), transport="grpc")
    assert len(result.results.sites) == 17
    assert result.effects["crude"].estimate == pytest.approx(-0.0142, abs=0.00005)
    assert result.effects["causalrff"].estimate == pytest.approx(-0.013, abs=0.005)
