"""Hazards that are constant within intervals: their totals, their levels, and the risks they give.

Times are shares of the horizon. An interval runs from just after the previous one's end to its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from causalrff.common.models.linear import Posterior
from causalrff.common.records import Array

# Steps in a log level are Student's. Most are under a third, as a Weibull hazard's are over a dozen
# intervals, and the heavy tail leaves a true jump alone, such as that after a day of surgery.
_STEP_SCALE, _STEP_FREEDOM = 0.3, 3
_NEWTON_STEPS = 12
# Scores divide by survival. At e⁻²⁰ it is as good as none, and they still keep seven digits.
_LARGEST_CUMULATIVE = 20.0


def widths(ends: Array) -> Array:
    """Those of the intervals with these `ends`."""
    return np.diff(ends, prepend=0.0)


def time_within(ends: Array, time: Array) -> Array:
    """(rows, intervals): how long each stay of some `time` lasts in those with these `ends`."""
    return np.asarray(np.clip(time[:, None] - np.append(0, ends[:-1]), 0, widths(ends)))


def capped(hazards: Array, ends: Array, most: Array | float) -> Array:
    """(..., intervals) `hazards` in intervals with these `ends`, cut off at a cumulative `most`."""
    cumulative = np.cumsum(hazards * widths(ends), axis=-1)
    excess = np.diff(np.maximum(cumulative - most, 0), prepend=0)
    return np.asarray(np.maximum(hazards - excess / widths(ends), 0))


def grown(rate: Array, time: Array) -> Array:
    """∫ exp(`rate`·u) du from 0 to `time`."""
    rate = np.where(np.abs(rate) < 1e-12, 1e-12, rate)
    return np.asarray(np.expm1(rate * time) / rate)


@dataclass(frozen=True, eq=False)
class Stays:
    """How long some rows stay under follow-up, in groups that each have their own levels."""

    ends: Array  # (intervals,)
    time: Array  # (rows,)
    group: Array  # (rows,), from 0
    groups: int

    @cached_property
    def last(self) -> Array:
        """(rows,): the interval in which each leaves."""
        return np.asarray(np.searchsorted(self.ends[:-1], self.time))

    def leaving(self, weights: Array) -> Array:
        """(groups, intervals): the (rows,) `weights`, summed by where each row leaves."""
        size = self.groups * len(self.ends)
        sums = np.bincount(self.group * len(self.ends) + self.last, weights, size)
        return sums.reshape(self.groups, -1)

    def exposure(self, weights: Array) -> Array:
        """(groups, intervals): the time spent in each, times the rows' `weights`."""
        later = np.cumsum(self.leaving(weights)[:, :0:-1], axis=1)[:, ::-1]
        whole = np.pad(later, [(0, 0), (0, 1)]) * widths(self.ends)
        return np.asarray(whole + self.leaving(weights * self._in_last))

    def cumulative(self, levels: Array) -> Array:
        """(rows,): the hazard that each has met, under the (groups, intervals) `levels`."""
        whole, at = levels * widths(self.ends), (self.group, self.last)
        return np.asarray((np.cumsum(whole, axis=1) - whole)[at] + levels[at] * self._in_last)

    @cached_property
    def _in_last(self) -> Array:
        return np.asarray(self.time - np.append(0, self.ends)[self.last])


def rates(events: Array, exposure: Array) -> Array:
    """The `events` for each unit of `exposure`, or zero where there is none."""
    return np.asarray(events / np.where(exposure > 0, exposure, np.inf))


def log_levels(events: Array, exposure: Array) -> Posterior:
    """That of each interval's log hazard, from its `events` and `exposure`, by a random walk.

    With no event at all, half of one is shared out, as Jeffreys' prior would have it.
    """
    exposure = exposure + 1e-9
    events = events if events.any() else 0.5 * exposure / exposure.sum()
    found = np.log((events + 0.5) / (exposure + 0.5 * exposure.sum() / events.sum()))
    steps = np.diff(np.eye(len(events)), axis=0)
    for _ in range(_NEWTON_STEPS):
        stiffness = (_STEP_FREEDOM + 1) / (_STEP_FREEDOM * _STEP_SCALE**2 + (steps @ found) ** 2)
        prior, expected = (steps.T * stiffness) @ steps, exposure * np.exp(found)
        covariance = np.linalg.inv(prior + np.diag(expected))
        found += np.clip(covariance @ (events - expected - prior @ found), -1, 1)
    return Posterior(found, covariance)


@dataclass(frozen=True, eq=False)
class Hazards:
    """Some patients' hazards, (..., intervals). What follows from them is at 0 and at each end."""

    ends: Array
    event: Array
    competing: Array

    @classmethod
    def of(cls, ends: Array, event: Array, competing: Array) -> Self:
        """The hazards of the `event` and a `competing` one up to the `ends`, while any survive."""
        total = event + competing
        kept = rates(capped(total, ends, _LARGEST_CUMULATIVE), total)
        return cls(ends, event * kept, competing * kept)

    def swapped(self) -> Self:
        """With the competing event for the event."""
        return type(self)(self.ends, self.competing, self.event)

    @cached_property
    def total(self) -> Array:
        return np.asarray(self.event + self.competing)

    @cached_property
    def event_share(self) -> Array:
        """(..., intervals): the share of those who leave that have the event."""
        return rates(self.event, self.total)

    @cached_property
    def survival(self) -> Array:
        """S: the probability of neither event."""
        return np.asarray(np.exp(-_running(self.total * widths(self.ends))))

    @cached_property
    def risk(self) -> Array:
        """R: the event's cumulative incidence."""
        return _running(-self.event_share * np.diff(self.survival))

    @cached_property
    def time_lost(self) -> Array:
        """∫R: the mean time lived after the event."""
        width = widths(self.ends)
        within = self.survival[..., :-1] * self.event_share * (width - grown(-self.total, width))
        return _running(self.risk[..., :-1] * width + within)


def _running(steps: Array) -> Array:
    found = np.zeros((*steps.shape[:-1], steps.shape[-1] + 1))
    np.cumsum(steps, axis=-1, out=found[..., 1:])
    return found
