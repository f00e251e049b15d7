"""From summed scores to the arms' means, their difference and their ratios, with intervals."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import stdtrit

from causalrff.common.estimands.scores import Score
from causalrff.common.records import Array
from causalrff.common.results.estimates import ONE_ARM, Contrast, Count, Estimate

# With fewer patients in an arm, or fewer events, no large-sample interval holds its level.
LEAST_ARM = 5
LEAST_EVENTS = 5

# For each estimand: the denominator, the arms' numerators, and those of the plain folds.
_RATIOS = {
    "ate": (
        Score.ONE,
        [Score.IF_CONTROL, Score.IF_TREATED],
        [Score.PLAIN_IF_CONTROL, Score.PLAIN_IF_TREATED],
    ),
    "att": (
        Score.TREATED,
        [Score.TREATED_IF_CONTROL, Score.TREATED_OUTCOME],
        [Score.PLAIN_TREATED_IF_CONTROL, Score.TREATED_OUTCOME],
    ),
}
_OUTCOMES = [Score.CONTROL_OUTCOME, Score.TREATED_OUTCOME]


@dataclass(frozen=True)
class ArmMeans:
    """Pairs are control, treated. Outcomes are measured from their origin."""

    counts: list[int]
    sums: list[float]  # of the observed outcomes
    means: list[float]
    covariance: list[list[float]]
    plain: list[float]  # what the plain folds give: the gap to `means` stands for the bias left
    unseen: tuple[float, float] = (0, 0)  # variance that the weights imply, beyond `covariance`


def arm_counts(products: Array) -> Array:
    """(..., 2) from (..., scores, scores)."""
    everybody, treated = np.moveaxis(products[..., Score.ONE, : Score.TREATED + 1], -1, 0)
    return np.asarray(np.rint(np.stack([everybody - treated, treated], axis=-1)), int)


def arm_sums(products: Array) -> Array:
    """(..., 2): each arm's summed outcomes, which for a binary one are its events."""
    return np.asarray(products[..., Score.ONE, _OUTCOMES])


def covariance_of_sums(products: Array, site_rows: Array) -> Array:
    """Each site's (groups, scores, scores) share. Its rows are a sample, but its size is fixed."""
    rows, sums = site_rows[:, None, None, None], products[:, :, Score.ONE]
    spread = products - sums[..., :, None] * sums[..., None, :] / rows
    return np.asarray(spread * rows / np.maximum(rows - 1, 1))


def crude_means(products: Array) -> ArmMeans:
    counts, sums = arm_counts(products), arm_sums(products)
    means = sums / np.maximum(counts, 1)
    squares = np.maximum(products[_OUTCOMES, _OUTCOMES] - means * sums, 0)
    covariance = np.diag(squares / np.maximum(counts * (counts - 1), 1))
    found = means.tolist()
    return ArmMeans(counts.tolist(), sums.tolist(), found, covariance.tolist(), found)


def doubly_robust_means(products: Array, covariance: Array, estimand: str) -> ArmMeans:
    below, above, plain = _RATIOS[estimand]
    sums = products[Score.ONE]
    size = max(sums[below], 1)
    slopes = np.zeros((2, len(Score)))
    slopes[[0, 1], above] = 1 / size
    slopes[:, below] = -sums[above] / size**2
    unseen = sums[Score.UNSEEN_TREATED_IF_CONTROL], 0
    if estimand == "ate":
        unseen = sums[Score.UNSEEN_IF_CONTROL], sums[Score.UNSEEN_IF_TREATED]
    return ArmMeans(
        counts=arm_counts(products).tolist(),
        sums=arm_sums(products).tolist(),
        means=(sums[above] / size).tolist(),
        covariance=(slopes @ covariance @ slopes.T).tolist(),
        plain=(sums[plain] / size).tolist(),
        unseen=(unseen[0] / size**2, unseen[1] / size**2),
    )


@dataclass(frozen=True)
class _Scale:
    """Where a comparison is taken, and its slope there, for the delta method."""

    to: Callable[[float], float]
    slope: Callable[[float], float]
    back: Callable[[float], float]


def _exp(logarithm: float) -> float:
    return math.exp(min(logarithm, 700))


_LOG = _Scale(math.log, lambda p: 1 / p, _exp)
_LOGIT = _Scale(lambda p: math.log(p / (1 - p)), lambda p: 1 / (p * (1 - p)), _exp)


def _linear(origin: float = 0.0, low: float = -math.inf, high: float = math.inf) -> _Scale:
    return _Scale(float, lambda _: 1.0, lambda value: min(max(origin + value, low), high))


def unavailable(note: str, binary: bool, rows: Count = None) -> Contrast:
    blank = Estimate(rows=rows, note=note)
    ratio = blank if binary else None
    return Contrast(
        control=blank, treated=blank, difference=blank, risk_ratio=ratio, odds_ratio=ratio
    )


def difference(arms: ArmMeans, binary: bool, rows: Count) -> Estimate:
    doubt = _doubt(arms.counts, [(sum(arms.counts), sum(arms.sums))] if binary else [])
    return _estimate(arms, (-1, 1), _linear(0, -1, 1) if binary else _linear(), rows, doubt)


def contrast(arms: ArmMeans, binary: bool, origin: float, rows: Count) -> Contrast:
    if not min(arms.counts):
        return unavailable(ONE_ARM if max(arms.counts) else "no patients", binary, rows)
    events = list(zip(arms.counts, arms.sums, strict=True)) if binary else []
    level = _linear(0, 0, 1) if binary else _linear(origin)

    def ratio(scale: _Scale, ceiling: float) -> Estimate | None:
        if not binary:
            return None
        risks = [*arms.means, *arms.plain, *(seen / count for count, seen in events)]
        if not all(0 < risk < ceiling for risk in risks):
            return Estimate(rows=rows, note="an arm's risk is 0 or 1")
        return _estimate(arms, (-1, 1), scale, rows, _doubt(arms.counts, events))

    return Contrast(
        control=_estimate(arms, (1, 0), level, rows, _doubt(arms.counts, events[:1])),
        treated=_estimate(arms, (0, 1), level, rows, _doubt(arms.counts, events[1:])),
        difference=difference(arms, binary, rows),
        risk_ratio=ratio(_LOG, math.inf),
        odds_ratio=ratio(_LOGIT, 1),
    )


def _doubt(counts: list[int], events: list[tuple[int, float]]) -> str | None:
    """Why no interval can be given, from the arms' sizes and any (patients, events) pairs."""
    if min(counts) < LEAST_ARM:
        return "too few patients for an interval"
    if any(seen < LEAST_EVENTS for _, seen in events):
        return "too few events for an interval"
    if any(count - seen < LEAST_EVENTS for count, seen in events):
        return "too few without the event for an interval"
    return None


def _estimate(
    arms: ArmMeans, signs: tuple[int, int], scale: _Scale, rows: Count, doubt: str | None
) -> Estimate:
    def combined(means: list[float]) -> float:
        return signs[0] * scale.to(means[0]) + signs[1] * scale.to(means[1])

    value = combined(arms.means)
    if doubt:
        return Estimate(estimate=scale.back(value), rows=rows, note=doubt)
    a, b = (sign * scale.slope(mean) for sign, mean in zip(signs, arms.means, strict=True))
    (control, both), (_, treated) = arms.covariance
    variance = max(a * a * control + 2 * a * b * both + b * b * treated, 0)
    variance += max(a * a * arms.unseen[0] + b * b * arms.unseen[1], 0)
    error = math.sqrt(variance + (value - combined(arms.plain)) ** 2)
    # The smaller arm is all that says how much that arm varies.
    margin = error * quantile(min(arms.counts) - 1)
    low, high = scale.back(value - margin), scale.back(value + margin)
    return Estimate(
        estimate=scale.back(value), std_error=error, ci_low=low, ci_high=high, rows=rows
    )


@cache
def quantile(freedom: int) -> float:
    """Half of Student's 95% interval, in standard errors."""
    return float(stdtrit(freedom, 0.975))
