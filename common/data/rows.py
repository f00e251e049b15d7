"""Decoded rows, and gathering them into a cohort without ever holding two copies."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from causalrff.common.data.fields import Role, further_plans
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT, Cohort
from causalrff.common.study.plan import Study

KEPT = -1


@dataclass(frozen=True)
class ReadBatch:
    """One batch, with the rows that the study leaves out."""

    covariates: Array
    treatment: Array
    outcome: Array
    reasons: Array  # KEPT, or an index into `Study.exclusion_reasons`
    failed: Array  # (rows, criteria)
    sites: Array
    lines: Array
    clusters: pl.Series | None  # labels
    status: Array | None  # of a survival outcome, even where its time is missing
    time: Array | None
    further: tuple["ReadBatch", ...] = ()  # the same rows, for each further outcome

    def take(self, which: Array) -> "ReadBatch":
        """The rows at the indexes `which`."""
        own = {k: a[which] for k, a in vars(self).items() if a is not None and k != "further"}
        return replace(self, **own, further=tuple(each.take(which) for each in self.further))


def append_rows(array: Array, rows: Array) -> None:
    """Add `rows` to `array` in place: the allocator moves its pages rather than copy them."""
    start = len(array)
    array.resize((start + len(rows), *array.shape[1:]), refcheck=False)
    array[start:] = rows


class CohortBuilder:
    """Gathers one site's batches for a `study`."""

    def __init__(self, study: Study) -> None:
        self._covariates = np.empty((0, len(study.covariates)))
        self._treatment, self._outcome = np.empty(0), np.empty(0)
        self._excluded = np.zeros(len(study.exclusion_reasons), dtype=np.int64)
        self._clusters = pl.Series(dtype=pl.String) if study.cluster else None
        self._time = np.empty(0) if study.outcome.time_columns else None
        self._criteria, self._arms = len(study.eligibility), len(study.arms)
        self._left_out = np.empty((0, 1 + -(-self._criteria // 8)), np.uint8)
        self.lines = np.empty(0, dtype=np.uint32)  # of the kept rows
        # The lines of eligible rows that lack one or the other.
        self.missing = {role: self.lines.copy() for role in (Role.TREATMENT, Role.OUTCOME)}
        # And of those that have a status, but no time.
        self.untimed = {status: self.lines.copy() for status in (CENSORED, EVENT, COMPETING)}
        self.further = [CohortBuilder(plan) for plan in further_plans(study)]

    def add(self, rows: ReadBatch) -> None:
        """Keep or count each of `rows`."""
        for builder, batch in zip(self.further, rows.further, strict=True):
            builder.add(batch)
        kept = rows.reasons == KEPT
        eligible = kept | (rows.reasons >= self._criteria)
        outcome = rows.outcome if rows.status is None else rows.status
        for role, values in ((Role.TREATMENT, rows.treatment), (Role.OUTCOME, outcome)):
            append_rows(self.missing[role], rows.lines[eligible & np.isnan(values)])
        if rows.time is not None:
            for status, lines in self.untimed.items():
                append_rows(lines, rows.lines[eligible & np.isnan(rows.time) & (outcome == status)])
        if not kept.all():
            self._excluded += np.bincount(rows.reasons[~kept], minlength=len(self._excluded))
            arm = np.nan_to_num(rows.treatment[~kept], nan=self._arms).astype(np.uint8)
            append_rows(self._left_out, np.column_stack([arm, np.packbits(rows.failed[~kept], 1)]))
            rows = rows.take(np.flatnonzero(kept))
        append_rows(self._covariates, rows.covariates)
        append_rows(self._treatment, rows.treatment)
        append_rows(self._outcome, rows.outcome)
        append_rows(self.lines, rows.lines)
        if self._time is not None and rows.time is not None:
            append_rows(self._time, rows.time)
        if self._clusters is not None and rows.clusters is not None:
            self._clusters.append(rows.clusters)

    def cohort(self) -> Cohort:
        """The rows so far."""
        excluded = tuple(self._excluded.tolist())
        codes = None
        if self._clusters is not None:
            codes = self._clusters.rank("dense").to_numpy().astype(np.int64) - 1
        return Cohort(
            self._covariates,
            self._treatment,
            self._outcome,
            excluded,
            codes,
            time=self._time,
            left_out=self._left_out,
            further=tuple(each.cohort() for each in self.further),
        )
