from dataclasses import replace

import numpy as np
import pytest

from benchmarks.worlds import family_world
from causalrff import InputError
from causalrff.server.pipeline.describe import describe
from tests.server.pipeline.bench import session_of


def test_pooled_moments_are_those_of_the_pooled_rows_with_gaps_at_the_pooled_mean():
    world = family_world(0, [50, 3000, 20], [0, 1, 2], inputs=3)
    random = np.random.default_rng(0)
    for shift, site in enumerate(world.sites):
        site.covariates[:] += shift
        site.covariates[:, 2] = random.integers(0, 3, len(site.outcome))
        site.covariates[random.random(site.covariates.shape) < 0.2] = np.nan
    world.sites[2].covariates[:, 0] = np.nan
    levels = {"type": "categorical", "levels": ["a", "b", "c"]}
    description = describe(session_of(replace(world, covariates=[*world.covariates[:2], levels])))

    x, w, y = (
        np.concatenate([getattr(site, name) for site in world.sites])
        for name in ("covariates", "treatment", "outcome")
    )
    indicators = np.where(np.isnan(x[:, 2:]), np.nan, x[:, 2:] == [1, 2])
    pooled = np.column_stack([x[:, :2], indicators, np.isnan(x), y, w])
    pooled = np.where(np.isnan(pooled), np.nanmean(pooled, axis=0), pooled)
    np.testing.assert_allclose(description.mean, pooled.mean(axis=0))
    np.testing.assert_allclose(description.covariance, np.cov(pooled.T, ddof=0), atol=1e-12)
    assert np.trace(description.input_covariance) == pytest.approx(1)


def test_units_and_a_large_offset_change_no_effect():
    world, moved = (family_world(1, [150, 150], [0, 0]) for _ in range(2))
    for sample in (*moved.sites, moved.test):
        sample.covariates[:, 0] = 1e9 + 100 * sample.covariates[:, 0]
        sample.outcome[:] = 1e7 + 1000 * sample.outcome
    plain, other = (each.predicted_effects(each.fit()) for each in (world, moved))
    # Other values shuffle the rows into other blocks, so tuning stops at a slightly other point.
    assert np.sqrt(np.mean((other / 1000 - plain) ** 2)) < 0.01


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("outcome", "'y' is constant"),
        ("treatment", "no site has both"),
        ("covariates", "every covariate is constant"),
    ],
)
def test_data_that_cannot_answer_the_question_is_refused(name, message):
    world = family_world(2, [30, 30], [0, 0])
    for site in world.sites:
        getattr(site, name)[:] = 1
    with pytest.raises(InputError, match=message):
        world.fit()
