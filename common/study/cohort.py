"""One site's patients, in the study's own terms."""

from dataclasses import dataclass

from causalrff.common.records import Array

# A survival outcome's status, in `Cohort.outcome`.
CENSORED, EVENT, COMPETING = 0, 1, 2


@dataclass(frozen=True, eq=False)
class Cohort:
    """The rows that a study keeps, in any order.

    Covariates stand in the order of `Study.covariates`. A categorical one holds the index of its
    level, a binary one 0 or 1, and NaN marks a missing value.
    """

    covariates: Array  # (rows, covariates), float64
    treatment: Array  # (rows,), 0.0 or 1.0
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
