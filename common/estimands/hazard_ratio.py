"""The marginal hazard ratio that two arms' curves imply, and a test of whether it is constant."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # which loads its slow optimize only when that is used

from causalrff.common.records import Array

_LARGEST_LOG = 7.0  # a ratio past a thousand means that an arm has next to no events
_LEAST_SURVIVAL = 1e-3  # an adjusted curve can stray below zero
_STEP = 1e-6  # for derivatives in risks, which are near 1 and good to 1e-16


@dataclass(frozen=True)
class HazardRatio:
    logarithm: float
    std_error: float
    trend: float | None  # a z statistic for a ratio that changes with time


def hazard_ratio(
    risks: Array, covariance: Array, shares: Array, uncensored: Array
) -> HazardRatio | None:
    """Cox's estimate from each interval's weighted totals, or None if an arm has no events.

    The totals are those of a trial with these curves. The errors come from the curves' own, and so
    allow for the weights and for clusters.

    Args:
        risks: (2, intervals, 2): the event's and the competing event's, at each end, in the
            reference arm and the other.
        covariance: That of the flattened `risks`.
        shares: (2,): each arm's share of the patients.
        uncensored: (intervals,): the share that is still uncensored, in the middle of each.
    """

    def score(curves: Array, logarithm: float) -> Array:
        """(intervals,): the other arm's events, less those that the ratio expects of it."""
        curves = np.pad(curves, [(0, 0), (1, 0), (0, 0)])
        surviving = np.maximum(1 - curves.sum(axis=0), _LEAST_SURVIVAL)
        # The mean of an exponential decline between two values.
        fall = np.diff(np.log(surviving), axis=0) + 1e-12
        at_risk = shares * surviving[:-1] * np.expm1(fall) / fall * [1, math.exp(logarithm)]
        events = shares * np.diff(curves[0], axis=0)
        expected = events.sum(axis=1) * at_risk[:, 1] / at_risk.sum(axis=1)
        return np.asarray(uncensored * (events[:, 1] - expected))

    if not score(risks, -_LARGEST_LOG).sum() > 0 > score(risks, _LARGEST_LOG).sum():
        return None
    found = scipy.optimize.brentq(lambda at: score(risks, at).sum(), -_LARGEST_LOG, _LARGEST_LOG)
    scores, steps = score(risks, found), _STEP * np.eye(risks.size).reshape(-1, *risks.shape)
    by_risk = np.array([score(risks + step, found) - scores for step in steps]) / _STEP
    information = (scores - score(risks, found + _STEP)) / _STEP

    def std_error(weights: Array) -> float:
        return math.sqrt(max(by_risk @ weights @ covariance @ by_risk @ weights, 1e-300))

    # As in Grambsch and Therneau's test, time is measured by the pooled risk.
    pooled = np.append(0, risks[0] @ shares)
    time = (pooled[1:] + pooled[:-1]) / 2
    time -= information @ time / information.sum()
    trend = float(time @ scores) / std_error(time) if np.ptp(time) > 0 else None
    return HazardRatio(found, std_error(np.full(len(scores), 1 / information.sum())), trend)
