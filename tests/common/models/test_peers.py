import numpy as np
import pytest
from scipy.linalg import block_diag

from causalrff.common.models.linear import Quadratic
from causalrff.common.models.peers import (
    Observations,
    borrowed_priors,
    group_correlations,
    peer_groups,
    transfer_factors,
)
from causalrff.common.models.transfer import minimax_lower_bound


def test_known_groups_and_their_correlations_are_found():
    random, kinds = np.random.default_rng(0), np.array([0, 1, 0, 2, 1, 0, 1])
    common, by_kind = random.standard_normal(400), random.standard_normal((3, 400))
    means = np.sqrt(0.3) * common + np.sqrt(0.7) * by_kind
    weights = np.sqrt(0.9) * means[kinds] + np.sqrt(0.1) * random.standard_normal((7, 400))
    precision = np.full(weights.shape, 9.0)
    observed = Observations(precision, 9 * weights + 3 * random.standard_normal(weights.shape))
    np.testing.assert_array_equal(peer_groups(observed), kinds)
    within, between = group_correlations(observed, kinds)
    assert [*within, between] == pytest.approx([0.9, 0.9, 1, 0.3], abs=0.03)
    factors = transfer_factors(kinds, within, between)
    assert (factors[0, 2], factors[0, 1]) == pytest.approx((0.9, 0.27), abs=0.03)


def test_sites_that_show_nothing_are_peers():
    assert not peer_groups(Observations(np.zeros((4, 3)), np.zeros((4, 3)))).any()


def test_borrowing_between_groups_is_the_joint_posterior():
    random, variances = np.random.default_rng(0), np.array([1, 2, 0.5])
    designs = random.standard_normal((3, 8, 3))
    losses = [Quadratic(x.T @ x, x.T @ random.standard_normal(8)) for x in designs]
    lent = np.diag([0, 0.6, 0.6] * variances)
    prior = np.kron(np.ones((3, 3)), lent) + np.kron(np.eye(3), np.diag(variances) - lent)
    precision = np.linalg.inv(prior) + block_diag(*(each.precision for each in losses))
    joint = np.linalg.solve(precision, np.concatenate([each.shift for each in losses]))
    priors = borrowed_priors(losses, variances, 0.6)
    found = [(each + loss).minimum() for each, loss in zip(priors, losses, strict=True)]
    np.testing.assert_allclose(np.ravel(found), joint)


def test_the_minimax_bound_matches_a_case_worked_by_hand():
    # Four sites of 100 rows, each counting for (1 + 3 × ½)² as many; 5 covariates; B = 16.
    bound = minimax_lower_bound([100] * 4, 0.5 + 0.5 * np.eye(4), covariates=5, frequencies=16)
    assert bound == pytest.approx(np.sqrt(4 * 8 * np.log(4)) / (64 * 4 * 400 * 6.25))
