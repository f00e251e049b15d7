import numpy as np
import pytest

from causalrff.common.models.likelihoods import BernoulliLikelihood, GaussianLikelihood

EVENTS = np.array([0.0, 1, 1, 0, 1, 0])
BERNOULLI, GAUSSIAN = BernoulliLikelihood(0.2), GaussianLikelihood(0.3, 2.0)


def bernoulli(predictions):
    risk = BERNOULLI.mean(predictions)
    return -np.log(np.where(EVENTS, risk, 1 - risk))


def gaussian(predictions):
    return ((EVENTS - GAUSSIAN.mean(predictions)) / GAUSSIAN.sd) ** 2 / 2


@pytest.mark.parametrize(("likelihood", "loss"), [(BERNOULLI, bernoulli), (GAUSSIAN, gaussian)])
def test_the_linearised_loss_has_the_true_slope_and_curvature(likelihood, loss):
    at, step = np.linspace(-0.9, 0.9, 6), 1e-4
    found = likelihood.linearise(at[:, None], EVENTS)
    slope = (loss(at + step) - loss(at - step)) / (2 * step)
    curvature = (loss(at + step) - 2 * loss(at) + loss(at - step)) / step**2
    np.testing.assert_allclose(found.weights * (at - found.responses), slope, atol=1e-6)
    np.testing.assert_allclose(found.weights, curvature, atol=1e-5)


def test_a_wild_step_leaves_a_row_some_curvature():
    found = BERNOULLI.linearise(np.full((6, 1), 400.0), EVENTS)
    assert found.weights.min() > 0.5 and np.abs(found.responses).max() < 3
