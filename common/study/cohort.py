"""One site's patients, in the study's own terms."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.records import Array
from causalrff.common.study.code_table import CodeTable

# A survival outcome's status, in `Cohort.outcome`.
CENSORED, EVENT, COMPETING = CAUSES = 0, 1, 2
FOLLOWED = 3  # in `Cohort.ending`: to the horizon, with none of those
# As a share of the horizon. A censoring is put this much later, so that an event at the same time
# comes first, and a patient censored at the end of an interval was followed through it.
TIE_GAP = 1e-9


@dataclass(frozen=True, eq=False)
class Cohort:
    """The rows that a study keeps, in any order.

    Covariates stand in the order of `Study.covariates`. A categorical one holds the index of its
    level, a binary one 0 or 1, and NaN marks a missing value.
    """

    covariates: Array  # (rows, covariates), float64
    treatment: Array  # (rows,), float64: the index of each one's arm in `Study.arms`
    outcome: Array  # (rows,), float64; 0.0 or 1.0 if binary, and NaN where it is missing
    excluded: tuple[int, ...]  # rows left out, for each of `Study.exclusion_reasons`
    # (rows,), int64: each row's cluster, from 0 to K - 1 in the order of the clusters' labels, and
    # so whatever the order of the rows. None if the plan names no cluster.
    cluster: Array | None = None
    # (rows left out, bytes), uint8: each one's arm, or the number of arms if it has none; and then
    # a packed bit for each criterion, which is 1 if the row fails it.
    left_out: Array | None = None
    # (rows,), float64: for a survival outcome, how long each row was followed, in the plan's unit.
    # It may be 0 or pass the horizon. `outcome` is then the status at that time, and is NaN if
    # either is missing. None for any other outcome.
    time: Array | None = None
    ending: Array | None = None  # (rows,), only in what `by_horizon` gives
    # Each covariate's place and value, where the value is a code for unknown that nobody declared.
    codes: tuple[tuple[int, float], ...] = ()
    # For each of `Study.further`: the same rows with that outcome, and without covariates.
    further: tuple["Cohort", ...] = ()
    code_table: CodeTable | None = None  # each row's diagnosis and drug codes, under [codes]

    def without_codes(self) -> "Cohort":
        """The rows with each of their `codes` made a missing value."""
        covariates = self.covariates.copy() if self.codes else self.covariates
        for at, code in self.codes:
            covariates[covariates[:, at] == code, at] = np.nan
        return replace(self, covariates=covariates, codes=())

    def by_horizon(self, horizon: float | None) -> "Cohort":
        """The rows as they stood at a survival study's `horizon`, or just as they are without one.

        The outcome is then whether the event was seen, so every rule for a binary one holds.
        """
        if horizon is None or self.time is None or self.ending is not None:
            return self
        censored, missing = self.outcome == CENSORED, np.isnan(self.outcome)
        followed = (self.time > horizon) | (censored & (self.time == horizon))
        ending = np.where(followed & ~missing, FOLLOWED, self.outcome)
        time = np.where(missing, 1, np.minimum(self.time / horizon + TIE_GAP * censored, 1))
        outcome = np.where(missing, np.nan, ending == EVENT)
        return replace(self, outcome=outcome, time=time, ending=ending)

    @property
    def follow_up(self) -> tuple[Array, Array]:
        """After `by_horizon`: each row's time as a share of the horizon, and its ending or NaN."""
        assert self.time is not None and self.ending is not None
        return self.time, self.ending
