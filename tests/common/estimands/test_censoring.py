from functools import partial

import numpy as np
import pytest
from scipy.integrate import quad

from causalrff.common.estimands.censoring import CensoredRows
from causalrff.common.estimands.hazard_ratio import hazard_ratio
from causalrff.common.models.hazards import Hazards, capped, time_within

ENDS = np.array([0.2, 0.5, 1.0])
EVENT, COMPETING, CENSORING = np.array([[1.5, 0.4, 0.9], [0.2, 0, 0.7], [0.5, 2, 0.3]])


def rows(time, status, event=EVENT, censoring=CENSORING, uplift=1.0):
    each = partial(np.broadcast_to, shape=(len(time), 3))
    hazards = Hazards.of(ENDS, each(event), each(COMPETING))
    return CensoredRows(hazards, each(censoring), uplift, time, status == 1, status == 2)


def integral(function, low, high):
    return quad(function, low, high, points=[end for end in ENDS if low < end < high] or None)[0]


def slow_outcome(time, status, by):
    """Y* as it is defined, by quadrature."""

    def staying(hazard, u):
        return np.exp(-time_within(ENDS, np.array([u]))[0] @ hazard)

    def expected(u):
        def density(v):
            return EVENT[np.searchsorted(ENDS, v)] * staying(EVENT + COMPETING, v)

        return integral(density, u, by) / staying(EVENT + COMPETING, u)

    def lost(u):
        return expected(u) * CENSORING[np.searchsorted(ENDS, u)] / staying(CENSORING, u)

    seen = 0 if time > by else {0: expected(time), 1: 1, 2: 0}[status]
    return seen / staying(CENSORING, time) - integral(lost, 0, min(time, by))


@pytest.mark.parametrize("time, status", [(0, 1), (0.5, 1), (0.3, 0), (0.7, 2), (0.9, 1), (1, 0)])
def test_the_closed_form_equals_quadrature(time, status):
    found = rows(np.array([time]), np.array([status]))
    assert found.risks()[0] == pytest.approx([slow_outcome(time, status, by) for by in ENDS])
    nodes, weights = np.polynomial.legendre.leggauss(4)
    edges, area = np.unique([0, time, *ENDS]), 0
    for low, width in zip(edges, np.diff(edges), strict=False):
        values = [slow_outcome(time, status, low + width * (node + 1) / 2) for node in nodes]
        area += width / 2 * weights @ values
    assert found.time_lost()[0] == pytest.approx(area, abs=1e-7)


def test_without_censoring_the_outcome_is_what_was_seen_whatever_the_model():
    time, status = np.array([0.1, 0.5, 0.7, 1]), np.array([1, 1, 2, 0])
    found = rows(time, status, event=np.array([90, 0, 3]), censoring=0)
    seen = np.array([[1, 1, 1], [0, 1, 1], [0, 0, 0], [0, 0, 0]])
    assert found.risks() == pytest.approx(seen, abs=1e-6)
    assert found.time_lost() == pytest.approx([0.9, 0.5, 0, 0], abs=1e-6)


@pytest.mark.parametrize(
    "wrong, is_biased",
    [
        ({"event": 2.5 * EVENT}, False),
        ({"censoring": 0.1 * CENSORING}, False),
        ({"censoring": capped(CENSORING, ENDS, 0.3), "uplift": np.array([1, 1, 2])}, False),
        ({"event": 2.5 * EVENT, "censoring": 0.1 * CENSORING}, True),
    ],
)
def test_the_mean_is_right_if_either_model_is(wrong, is_biased):
    draws, edges = np.random.default_rng(0).exponential(size=(3, 60_000)), np.append(0, ENDS)
    times = [
        np.interp(each, np.append(0, np.cumsum((hazard + 1e-9) * np.diff(edges))), edges)
        for each, hazard in zip(draws, (CENSORING, EVENT, COMPETING), strict=True)
    ]
    found = rows(np.min(times, axis=0), np.argmin(times, axis=0), **wrong)
    truth = Hazards.of(ENDS, EVENT, COMPETING)
    errors = np.column_stack(
        [found.risks() - truth.risk[1:], found.time_lost() - truth.time_lost[-1]]
    )
    z = errors.mean(axis=0) / errors.std(axis=0) * len(errors) ** 0.5
    assert (np.abs(z).max() > 3.5) == is_biased


def curves(treated):
    arms = Hazards.of(ENDS, np.array([EVENT, treated]), np.array([COMPETING, 2 * COMPETING]))
    return np.array([arms.risk, arms.swapped().risk])[..., 1:].swapaxes(1, 2)


def test_the_hazard_ratio_is_the_true_one_and_its_errors_those_of_noisy_curves():
    settings = 1e-5 * np.eye(12), np.array([0.3, 0.7]), np.array([0.9, 0.7, 0.4])
    found = hazard_ratio(curves(0.6 * EVENT), *settings)
    assert (found.logarithm, found.trend) == pytest.approx((np.log(0.6), 0), abs=1e-3)
    noise = np.random.default_rng(0).normal(0, 1e-5**0.5, (150, 2, 3, 2))
    noisy = [hazard_ratio(curves(0.6 * EVENT) + each, *settings) for each in noise]
    assert np.std([each.logarithm for each in noisy]) == pytest.approx(found.std_error, rel=0.15)
    assert np.std([each.trend for each in noisy]) == pytest.approx(1, rel=0.15)
    assert hazard_ratio(curves(EVENT * [0.5, 1, 2]), *settings).trend > 5
    assert hazard_ratio(curves(0 * EVENT), *settings) is None
