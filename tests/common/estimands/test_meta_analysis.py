import math

import numpy as np
import pytest
from scipy import linalg, stats

from causalrff.common.estimands.meta_analysis import cochran, random_effects


def test_cochrans_q_by_hand():
    assert cochran(np.array([0.0, 2, 4]), np.ones(3)) == pytest.approx((8, math.exp(-4), 0.75))


def test_equal_variances_give_the_one_sample_t_test():
    values = np.array([0.3, 2.1, -1.4, 4.0, 0.9])
    found = random_effects(values, np.full(5, 0.5))
    expected = values.var(ddof=1) - 0.5, values.mean(), stats.sem(values)
    assert (found.tau2, found.mean, found.std_error) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("seed", range(3))
def test_tau2_has_the_highest_likelihood_of_the_estimates_contrasts(seed, unit):
    random = np.random.default_rng(seed)
    variances = random.lognormal(size=7)
    values = random.normal(0, np.sqrt(variances + seed))
    contrasts, grid = linalg.null_space(np.ones((1, 7))).T, np.linspace(0, 8, 401)
    likelihoods = [
        stats.multivariate_normal.logpdf(
            contrasts @ values, cov=contrasts * (variances + tau2) @ contrasts.T
        )
        for tau2 in grid
    ]
    found = random_effects(unit * values, unit**2 * variances).tau2 / unit**2
    assert found == pytest.approx(grid[np.argmax(likelihoods)], abs=0.02)
