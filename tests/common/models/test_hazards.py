import numpy as np
import pytest
from scipy.integrate import solve_ivp

from causalrff.common.models.hazards import Hazards, Stays, capped, log_levels, time_within, widths
from causalrff.common.models.likelihoods import PoissonLikelihood

ENDS = np.array([0.1, 0.25, 0.6, 1.0])


def test_totals_by_interval_equal_those_of_expanded_rows():
    random = np.random.default_rng(0)
    time = np.append(random.random(40), [0, 0.25, 1])
    group, weights = random.integers(3, size=43), random.random(43)
    stays, levels = Stays(ENDS, time, group, 3), random.random((3, 4))
    expanded = time_within(ENDS, time)
    assert expanded.sum(axis=1) == pytest.approx(time)
    assert stays.exposure(weights) == pytest.approx((np.eye(3)[group].T * weights) @ expanded)
    assert stays.cumulative(levels) == pytest.approx(np.sum(expanded * levels[group], axis=1))
    assert stays.last[-3:].tolist() == [0, 1, 3]


def test_risk_and_time_lost_solve_their_differential_equations():
    event, competing = np.array([2.0, 0, 0.5, 1.5]), np.array([0.3, 0, 1, 0])

    def slopes(time, state):
        at = np.searchsorted(ENDS[:-1], time)
        return [-(event + competing)[at] * state[0], event[at] * state[0], state[1]]

    slow = solve_ivp(slopes, (0, 1), [1, 0, 0], t_eval=[0, *ENDS], rtol=1e-9, atol=1e-11).y
    found = Hazards.of(ENDS, event, competing)
    assert [found.survival, found.risk, found.time_lost] == pytest.approx(slow, abs=1e-6)
    assert found.survival + found.risk + found.swapped().risk == pytest.approx(1)


def test_a_capped_hazard_is_zero_once_its_bound_is_reached():
    found = capped(np.full(4, 2.0), ENDS, 0.8)
    assert np.cumsum(found * widths(ENDS)) == pytest.approx([0.2, 0.5, 0.8, 0.8])


def test_levels_are_smoothed_but_keep_the_total_and_a_true_jump():
    exposure, events = np.full(6, 100.0), np.array([300, 4, 12, 3, 11, 0])
    expected = np.exp(log_levels(events, exposure).mean) * exposure
    assert expected.sum() == pytest.approx(events.sum(), rel=1e-3)
    assert expected[0] == pytest.approx(300, rel=0.01)
    assert np.ptp(expected[1:]) < 0.6 * np.ptp(events[1:])
    assert np.exp(log_levels(0 * events, exposure).mean) @ exposure == pytest.approx(0.5, rel=1e-3)


def test_the_poisson_loss_has_the_gradient_and_curvature_of_finite_differences():
    link, step = PoissonLikelihood(0.3), 1e-4
    predictions, targets = np.linspace(-0.8, 0.7, 6), np.array([0, 1, 0.4, 0, 2, 1])

    def loss(at):
        return link.centre * np.exp(at / link.sd) - targets * at / link.sd

    found = link.linearise(predictions[:, None], targets)
    above, here, below = (loss(predictions + each) for each in (step, 0, -step))
    slopes = found.weights * (predictions - found.responses)
    assert slopes == pytest.approx((above - below) / (2 * step), rel=1e-6)
    assert found.weights == pytest.approx((above - 2 * here + below) / step**2, rel=1e-5)
