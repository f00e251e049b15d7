"""Intervals for risks and ratios with few events, and the E-value."""

import itertools

import numpy as np
import pytest
from scipy import stats

from causalrff.common.results.estimates import Contrast, Estimate
from causalrff.common.study.outcomes import OUTCOME_TYPES
from causalrff.server.pipeline.infer.contrasts import ArmMeans, contrast
from causalrff.server.pipeline.infer.sensitivity import e_value


def trial(control, treated, rows=200):
    events, sizes = np.array([control, treated]), np.full(2, rows)
    risks, both = events / rows, np.array([2 * rows - events.sum(), events.sum()])
    arms = ArmMeans(risks, np.diag(risks * (1 - risks) / rows), sizes, sizes, both, events)
    return contrast(arms, OUTCOME_TYPES["binary"], 2 * rows)


def test_a_risk_with_few_events_has_wilsons_interval():
    found, expected = trial(12, 3).treated, stats.binomtest(3, 200).proportion_ci(method="wilson")
    assert [found.ci_low, found.ci_high] == pytest.approx(list(expected))


def test_a_ratios_limits_solve_the_equation_that_defines_them():
    found = trial(12, 3)
    a, b, ratio = found.treated, stats.binomtest(12, 200), found.risk_ratio
    b_low, b_high = b.proportion_ci(method="wilson")
    for limit, a_limit, b_limit in [
        (ratio.ci_low, a.ci_low, b_high),
        (ratio.ci_high, a.ci_high, b_low),
    ]:
        distance = (a.estimate - a_limit) ** 2 + (limit * (b.statistic - b_limit)) ** 2
        assert (a.estimate - limit * b.statistic) ** 2 == pytest.approx(distance)
    assert ratio.ci_low < 0.25 < ratio.ci_high


def test_no_treated_event_gives_a_ratio_of_zero_with_an_upper_limit():
    found = trial(12, 0)
    assert found.risk_ratio.estimate == found.risk_ratio.ci_low == 0 < found.risk_ratio.ci_high < 1
    assert trial(0, 12).risk_ratio.estimate is None


@pytest.mark.parametrize(("control", "treated"), [(0.03, 0.01), (0.02, 0.02), (0.025, 0.06)])
def test_ratios_cover_with_few_events(control, treated):
    """Over every likely pair of counts, so there is no sampling error."""
    truths = treated / control, treated * (1 - control) / (control * (1 - treated))
    pairs = np.array(list(itertools.product(range(1, 16), range(26))))
    chances = stats.binom.pmf(pairs, 200, [control, treated]).prod(axis=1)
    found = [trial(*pair) for pair in pairs]
    for name, truth in zip(("risk_ratio", "odds_ratio"), truths, strict=True):
        held = [getattr(f, name).ci_low <= truth <= getattr(f, name).ci_high for f in found]
        assert 0.94 < np.average(held, weights=chances) < 0.985


@pytest.mark.parametrize(
    ("ratio", "expected"),
    [((2, 1.125, 3), (2 + 2**0.5, 1.5)), ((0.5, 0.2, 1.1), (2 + 2**0.5, 1))],
)
def test_the_e_value_by_hand(ratio, expected):
    risk_ratio = Estimate(**dict(zip(("estimate", "ci_low", "ci_high"), ratio, strict=True)))
    blank = Estimate()
    both = Contrast(control=blank, treated=blank, difference=blank, risk_ratio=risk_ratio)
    found = e_value(both, 0.5)
    assert (found.estimate, found.interval) == pytest.approx(expected)
