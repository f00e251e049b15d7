"""Each row's exposure in a hazard's Poisson loss: the baseline hazard that it has met."""

from dataclasses import replace

import numpy as np

from causalrff.common.models.hazards import Stays, rates
from causalrff.common.models.likelihoods import Linearised, PoissonLikelihood
from causalrff.common.privacy.cells import is_small, padded
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.survival.intervals import Intervals
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED, EVENT

# A site's censoring takes its own shape, once it has seen more than this many in an interval.
_PRIOR_CENSORINGS = 2.0
# Of the mean exposure. It lets an event at a time of zero have a finite loss.
_LEAST_EXPOSURE = 1e-3


def lent_times(rows: Rows, min_cell: int) -> Array:
    """(rows,): the times of a site's `rows`, or the horizon where under `min_cell` would stand out.

    Otherwise a sum weighted by time, less the plain sum, would be over those who left early.
    """
    (time, ending), arm = rows.cohort.follow_up, rows.cohort.treatment.astype(int)

    def few(among: Array) -> Array:
        return np.asarray(among & is_small(np.bincount(arm, among), min_cell)[arm])

    time = np.where(few(ending == EVENT), 1, time)
    return np.where(few(time < 1), 1, time)


def shared_out(rows: Rows, targets: Array, min_cell: int) -> Array:
    """The `targets` of some `rows`, with an arm's few ones spread evenly over `min_cell` rows."""
    arm = np.where(np.isnan(targets), len(rows.arms), rows.cohort.treatment).astype(int)
    among = padded(targets == 1, arm, rows.shuffled, min_cell)
    return np.where(
        among, rates(np.bincount(arm, targets == 1), np.bincount(arm, among))[arm], targets
    )


class Exposure:
    """That of a site's `rows` to one `cause`, in the study's `intervals`."""

    def __init__(self, rows: Rows, intervals: Intervals, cause: int) -> None:
        time, ending = lent_times(rows, intervals.cuts.roster.min_cell), rows.cohort.follow_up[1]
        stays = Stays(intervals.cuts.ends, time, rows.cohort.treatment.astype(int), len(rows.arms))
        self._stays, self._levels = stays, intervals.shapes[cause]
        if cause == CENSORED:
            # A site that closes early would otherwise seem to censor those who live longest.
            due = self._levels * stays.exposure(~np.isnan(ending)) + _PRIOR_CENSORINGS
            self._levels = self._levels * (stays.leaving(ending == cause) + _PRIOR_CENSORINGS) / due
        self._likelihood = PoissonLikelihood(intervals.share(cause))
        self._least = _LEAST_EXPOSURE * intervals.share(cause)
        self._arm_rates = np.ones(stays.groups) if cause == CENSORED else intervals.arm_rates(cause)

    @classmethod
    def of(cls, rows: Rows, intervals: Intervals, cause: int) -> "Exposure":
        """That of these `rows`, `intervals` and `cause`, worked out once."""
        return rows.latest(
            ("exposure", cause), intervals.digest, lambda: cls(rows, intervals, cause)
        )

    def standardise(self, targets: Array) -> Array:
        """All the rows' `targets` on the predictions' scale: a Newton step from each arm's rate.

        About one rate for both, the arm with the higher would seem to have the steeper slopes.
        """
        rate, centre = self._arm_rates[self._stays.group], self._likelihood.centre
        residuals = targets / rate - self._stays.cumulative(self._levels)
        return np.asarray(self._likelihood.sd * (np.log(rate) + residuals / centre))

    def linearise(self, path: Array, targets: Array, at: Array) -> Linearised:
        """The loss after a `path`, for the `targets` of the rows `at` these places.

        Crude levels fall as the frail leave, and a fit to them would understate every slope. So
        each level is divided by the mean relative hazard of the rows at risk, as Breslow's is.
        """
        every, used, likelihood = self._stays, ~np.isnan(targets), self._likelihood
        stays = Stays(every.ends, every.time[at], every.group[at], every.groups)
        plain = self._levels * stays.exposure(used)
        weighted = self._levels * stays.exposure(used * likelihood.reached(path))
        overall = rates(weighted.sum(axis=1), plain.sum(axis=1))[:, None]
        exposure = stays.cumulative(self._levels * rates(plain, weighted) * overall) + self._least
        rate = likelihood.linearise(path, targets * likelihood.centre / exposure)
        return replace(rate, weights=rate.weights * exposure / likelihood.centre)
