"""The linear model's shortcuts, against refitting and against one large problem."""

import numpy as np
import pytest

from causalrff.common.kernels.evidence import inverse_and_log_det
from causalrff.common.models.linear import Departures, Quadratic, RowDepartures, held_out_shifts


def problem(rows=30, size=5):
    random = np.random.default_rng(0)
    return random.standard_normal((rows, size)), random.standard_normal(rows)


def test_integrating_out_departures_gives_the_marginal_likelihood():
    x, y = problem()
    variances, at, loading = (
        np.array([0.3, 0, 1, 2, 0.1]),
        np.array([0, 1, 3]),
        np.array([1, 0.5, 2]),
    )
    departures = Departures(Quadratic(x.T @ x, x.T @ y, y @ y), variances)
    found = departures.integrated(at, loading)
    inverse, shared = np.linalg.inv(np.eye(30) + x * variances @ x.T), x[:, at] * loading
    np.testing.assert_allclose(found.precision, shared.T @ inverse @ shared)
    np.testing.assert_allclose(found.shift, shared.T @ inverse @ y)
    assert found.squares == pytest.approx(y @ inverse @ y)
    centre = np.arange(5.0)
    best = centre + variances * (x.T @ inverse @ (y - x @ centre))
    np.testing.assert_allclose(departures.weights(centre), best)


@pytest.mark.parametrize("starts", [None, np.array([0, 1, 4, 7, 20])], ids=["rows", "clusters"])
def test_leaving_out_is_the_same_as_refitting(starts):
    x, y = problem()
    weights = np.append(0, np.random.default_rng(1).uniform(0.5, 2, 29))

    def fitted(kept):
        weighted = x[kept].T * weights[kept]
        return Quadratic(weighted @ x[kept] + np.eye(5), weighted @ y[kept]).posterior()

    whole = fitted(np.ones(30, bool))
    shifts = held_out_shifts(x, weights, y - x @ whole.mean, whole.covariance, starts)
    unit = np.arange(30) if starts is None else np.searchsorted(starts, range(30), "right")
    np.testing.assert_allclose(whole.mean + shifts, [fitted(unit != each).mean for each in unit])


def test_draws_have_the_posterior_s_spread():
    x, y = problem()
    posterior = Quadratic(x.T @ x, x.T @ y).posterior()
    draws = posterior.draws(4000)
    np.testing.assert_allclose(draws[0], posterior.mean, rtol=1e-5)
    np.testing.assert_allclose(np.cov(draws[1:].T), posterior.covariance, atol=0.003)


def test_few_rows_give_the_same_departures_as_their_loss():
    x, y = problem(rows=3)
    variances, at, loading = np.array([0.3, 0, 1, 2, 0.1]), np.array([0, 1, 3]), np.arange(1.0, 4)
    both = Departures(Quadratic(x.T @ x, x.T @ y, y @ y), variances), RowDepartures(x, y, variances)
    for name in ("precision", "shift", "squares"):
        np.testing.assert_allclose(*(getattr(each.integrated(at, loading), name) for each in both))
    np.testing.assert_allclose(*(each.weights(np.arange(5.0)) for each in both))


@pytest.mark.parametrize("size", [1, 64, 65, 201])
def test_an_inverse_by_halves_is_numpy_s(size):
    columns = np.random.default_rng(size).standard_normal((size, size))
    matrix = columns @ columns.T + 1e-3 * np.eye(size)
    inverse, log_det = inverse_and_log_det(matrix.copy())
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix), rtol=1e-7, atol=1e-7)
    assert log_det == pytest.approx(np.linalg.slogdet(matrix)[1]) and (inverse == inverse.T).all()
