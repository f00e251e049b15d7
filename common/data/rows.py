"""Decoded rows, and gathering them into a cohort without ever holding two copies."""

from dataclasses import dataclass, fields

import numpy as np

from causalrff.common.records import Array
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study

KEPT = -1


@dataclass(frozen=True)
class Rows:
    covariates: Array
    treatment: Array
    outcome: Array
    reasons: Array  # KEPT, or an index into `Study.exclusion_reasons`
    sites: Array

    def take(self, which: Array) -> "Rows":
        return Rows(*(getattr(self, field.name)[which] for field in fields(self)))


def append_rows(array: Array, rows: Array) -> None:
    """Grow in place: the allocator moves a large array's pages rather than copy them."""
    start = len(array)
    array.resize((start + len(rows), *array.shape[1:]), refcheck=False)
    array[start:] = rows


class CohortBuilder:
    def __init__(self, study: Study) -> None:
        self._covariates = np.empty((0, len(study.covariates)))
        self._treatment, self._outcome = np.empty(0), np.empty(0)
        self._excluded = np.zeros(len(study.exclusion_reasons), dtype=np.int64)

    def add(self, rows: Rows) -> None:
        kept = rows.reasons == KEPT
        if not kept.all():
            self._excluded += np.bincount(rows.reasons[~kept], minlength=len(self._excluded))
            rows = rows.take(kept)
        append_rows(self._covariates, rows.covariates)
        append_rows(self._treatment, rows.treatment)
        append_rows(self._outcome, rows.outcome)

    def cohort(self) -> Cohort:
        excluded = tuple(self._excluded.tolist())
        return Cohort(self._covariates, self._treatment, self._outcome, excluded)
