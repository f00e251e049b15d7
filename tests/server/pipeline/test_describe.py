from dataclasses import replace

import numpy as np
import pytest

from benchmarks.worlds import family_world
from causalrff import InputError
from tests.server.pipeline.stages import described


def test_pooled_moments_are_those_of_the_pooled_rows():
    world = family_world(0, [150, 3000, 120], [0, 1, 2], inputs=3)
    random = np.random.default_rng(0)
    for shift, site in enumerate(world.sites):
        site.covariates[:] += shift
        site.covariates[:, 2] = random.integers(0, 3, len(site.outcome))
        site.covariates[random.random(site.covariates.shape) < 0.2] = np.nan
    world.sites[2].covariates[:, 0] = np.nan
    levels = {"type": "categorical", "levels": ["a", "b", "c"]}
    _, basis = described(replace(world, covariates=[*world.covariates[:2], levels]))

    pooled = basis.layout.inputs.values(np.concatenate([site.covariates for site in world.sites]))
    # Two values and their raw forms, two levels beside the commonest, and three indicators.
    assert pooled.shape[1] == len(basis.shared.columns) == 9
    np.testing.assert_allclose(basis.standardiser.centre, pooled.mean(axis=0), atol=1e-9)
    linear = basis.standardiser(pooled)
    np.testing.assert_allclose(basis.covariance, np.cov(linear.T, ddof=0), atol=1e-9)
    assert linear[:, :7].var(axis=0).sum() == pytest.approx(1)


def test_units_and_a_large_offset_change_no_effect():
    world, moved = (family_world(1, [150, 150], [0, 0]) for _ in range(2))
    for sample in (*moved.sites, moved.test):
        sample.covariates[:, 0] = 1e9 + 100 * sample.covariates[:, 0]
        sample.outcome[:] = 1e7 + 1000 * sample.outcome
    plain, other = (each.predicted_effects(each.fit()) for each in (world, moved))
    # Other values shuffle the rows into other blocks, and are round at other knots.
    assert np.sqrt(np.mean((other / 1000 - plain) ** 2)) < 0.1 * world.root_pehe(world.fit())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("outcome", '"y" is constant'),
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
