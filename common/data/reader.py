"""One pass over a table, in the study's terms."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from causalrff.common.data import Source
from causalrff.common.data.columns import locate
from causalrff.common.data.decoders import LabelDecoder, NumberDecoder
from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import (
    FOLLOW_UP_ROLES,
    Field,
    Role,
    cohort_fields,
    covariate_fields,
    read_mapping,
    with_mapping,
)
from causalrff.common.data.follow_up import FollowUp
from causalrff.common.data.identities import ClusterDecoder, Identities
from causalrff.common.data.opening import open_table
from causalrff.common.data.rows import KEPT, CohortBuilder, ReadBatch, append_rows
from causalrff.common.data.screening import site_faults, with_codes
from causalrff.common.data.table import LINE, UNCALCULATED
from causalrff.common.names import quoted
from causalrff.common.records import Array
from causalrff.common.study.cohort import COMPETING, Cohort
from causalrff.common.study.plan import Study


@dataclass(frozen=True)
class SiteLines:
    """Which site each line of a table belongs to. Lines that are not listed are passed over."""

    lines: Array  # ascending
    sites: Array  # each line's site, as an index


class Reader:
    """Reads once. Faults are raised together, after the last row."""

    def __init__(
        self, source: Source, study: Study, mapping: Path | None, fields: list[Field], name: str
    ) -> None:
        self.study, self.mapping = study, read_mapping(mapping, study)
        self.fields = with_mapping(fields, self.mapping)
        roles = {field.role for field in fields}
        if (
            self.mapping.distinct_by
            and Role.OUTCOME in roles
            and not roles & {Role.ID, Role.CLUSTER}
        ):
            self.fields.append(Field(self.mapping.distinct_by, Role.ID))
        recorded = [field for field in self.fields if field.mapping.recorded]
        self.table = open_table(source, [f.column for f in recorded], self.mapping, name)
        self.positions, self._header_faults = locate(self.table, recorded)
        self._decoders = [
            NumberDecoder(field, clip=bool(study.privacy))
            if field.is_number
            else LabelDecoder(field, self._value_labels(field))
            for field in self.fields
            if field.role not in (Role.ID, Role.CLUSTER, *FOLLOW_UP_ROLES)
        ]
        self._follow_up = None
        if roles.intersection(FOLLOW_UP_ROLES):
            self._follow_up = FollowUp(self.fields, study.outcome.time_unit, self.table.date_orders)
        mend = "Open it in a spreadsheet, recalculate it (Ctrl+Alt+F9), and save it as xlsx."
        self._formulas = {
            at: Fault(f"column {quoted(self.table.header[at])}", "a formula with no result", mend)
            for at in self.positions.values()
            if self.table.has_formulas
        }
        self._clusters = [ClusterDecoder(f) for f in self.fields if f.role is Role.CLUSTER]
        self._identities = [Identities(field) for field in self.fields if field.role is Role.ID]

    @classmethod
    def for_cohort(
        cls, source: Source, study: Study, mapping: Path | None, name: str = "the data frame"
    ) -> Self:
        """For all that `study` needs of `source`, by `mapping`. Messages call a frame `name`."""
        return cls(source, study, mapping, cohort_fields(study), name)

    @classmethod
    def for_covariates(cls, source: Source, study: Study, mapping: Path | None) -> Self:
        """For only the covariates of `study` in `source`, by `mapping`."""
        return cls(source, study, mapping, covariate_fields(study), "the data frame")

    def cohort(self) -> Cohort:
        """The rows that the study keeps."""
        builder = CohortBuilder(self.study)
        for rows in self.rows():
            builder.add(rows)
        return self._screened([builder])[0]

    def cohorts(self, only: SiteLines) -> dict[int, Cohort]:
        """The rows that the study keeps of `only` these lines, by their site."""
        builders = {int(site): CohortBuilder(self.study) for site in np.unique(only.sites)}
        for rows in self.rows(only):
            order = np.argsort(rows.sites, kind="stable")
            sites, starts = np.unique(rows.sites[order], return_index=True)
            for site, which in zip(sites, np.split(order, starts)[1:], strict=True):
                builders[site].add(rows.take(which))
        return dict(zip(builders, self._screened(list(builders.values())), strict=True))

    def covariates(self) -> Array:
        """Every row's covariates, even an empty row's of a frame."""
        covariates = np.empty((0, len(self.study.covariates)))
        for rows in self.rows(keep_empty=True):
            append_rows(covariates, rows.covariates)
        return covariates

    def rows(self, only: SiteLines | None = None, keep_empty: bool = False) -> Iterator[ReadBatch]:
        """Decoded batches: `only` some lines if given, and empty rows too if `keep_empty`."""
        waiting = []  # for a later batch to show if 01/02/2024 has its day or its month first
        for batch in self.table.rows(self.positions.values(), keep_empty):
            sites = np.zeros(batch.height, dtype=np.int64)
            if only is not None:
                at = np.searchsorted(only.lines[:-1], batch[LINE].to_numpy())
                listed_here = only.lines[at] == batch[LINE].to_numpy()
                batch, sites = batch.filter(listed_here), only.sites[at[listed_here]]
            if batch.height:
                waiting.append((self._without_formulas(batch), sites))
                if not self._follow_up or self._follow_up.observe(partial(self._cells, batch)):
                    yield from starmap(self._decode, waiting)
                    waiting.clear()
        yield from starmap(self._decode, waiting)
        self.table.raise_faults(self._stopping(self._cell_faults()), self._header_faults)

    def clipped(self) -> dict[str, int]:
        """After reading: how many of each column's values [privacy] moved to a bound."""
        numeric = (decoder for decoder in self._decoders if isinstance(decoder, NumberDecoder))
        return {d.field.name: d.outside.count for d in numeric if d.outside.count}

    def date_orders(self) -> dict[str, str]:
        """After reading: the order of day and month in each of the study's columns that has one."""
        return self._follow_up.orders if self._follow_up else {}

    def other_labels(self, criterion: int) -> list[str]:
        """After reading: unknown labels that failed the criterion with the index `criterion`."""
        decoder = self._decoders[criterion]
        return sorted(decoder.others) if isinstance(decoder, LabelDecoder) else []

    def _screened(self, sites: list[CohortBuilder]) -> list[Cohort]:
        faults = (fault for site in sites for fault in site_faults(self.fields, site))
        self.table.raise_faults(self._stopping(faults))
        return [with_codes(self.fields, site.cohort()) for site in sites]

    def _stopping(self, faults: Iterable[Fault]) -> Iterable[Fault]:
        """Those of `faults` that stop the read."""
        return faults

    def _value_labels(self, field: Field) -> Mapping[str, str]:
        at = self.positions.get(field.name)
        return {} if at is None else self.table.value_labels.get(self.table.header[at], {})

    def _cells(self, batch: pl.DataFrame, field: Field) -> pl.Series:
        if field.name in self.positions:
            return batch[str(self.positions[field.name])]
        return pl.Series(dtype=pl.String).extend_constant(None, batch.height)

    def _decode(self, batch: pl.DataFrame, sites: Array) -> ReadBatch:
        lines, status, time = batch[LINE], None, None
        reasons = np.full(batch.height, KEPT)
        # An ineligible row's other cells are no concern of the study's.
        checked = pl.Series(reasons == KEPT)
        failed = np.zeros((batch.height, len(self.study.eligibility)), bool)
        covariates = np.empty((batch.height, len(self.study.covariates)), order="F")
        columns = iter(covariates.T)
        found = {Role.TREATMENT: np.zeros(batch.height), Role.OUTCOME: np.zeros(batch.height)}
        # Fields come in the order of `Study.exclusion_reasons`, and then the covariates.
        for reason, decoder in enumerate(self._decoders):
            field = decoder.field
            values = decoder.decode(self._cells(batch, field), lines, checked).to_numpy()
            if field.is_status and self._follow_up:
                status = np.minimum(values, COMPETING)
                time = self._follow_up.decode(partial(self._cells, batch), lines, checked)
                values = np.where(np.isnan(time), np.nan, status)
            if field.role is Role.COVARIATE:
                np.add(values, 0.0, out=next(columns))  # adding zero makes 0 of -0
            elif field.role is not Role.CRITERION:
                found[field.role] = values + 0.0
                if reason < len(self.study.exclusion_reasons):
                    reasons[(reasons == KEPT) & np.isnan(values)] = reason
            elif field.name in self.positions:
                failed[:, reason] = ~_eligible(field, values)
                reasons[(reasons == KEPT) & failed[:, reason]] = reason
                checked = pl.Series(reasons == KEPT)
        for identities in self._identities:
            if identities.field.name in self.positions:
                identities.add(self._cells(batch, identities.field), lines, sites, checked)
        clusters = None
        for cluster in self._clusters:
            kept = pl.Series((reasons == KEPT) & (cluster.field.name in self.positions))
            clusters = cluster.decode(self._cells(batch, cluster.field), lines, kept)
        treatment, outcome = found[Role.TREATMENT], found[Role.OUTCOME]
        places = lines.to_numpy()
        return ReadBatch(
            covariates, treatment, outcome, reasons, failed, sites, places, clusters, status, time
        )

    def _without_formulas(self, batch: pl.DataFrame) -> pl.DataFrame:
        for at, fault in self._formulas.items():
            cells = batch[str(at)]
            if (found := cells.eq_missing(UNCALCULATED)).any():
                fault.add(found, batch[LINE], cells)
                batch = batch.with_columns(cells.set(found, None))
        return batch

    def _cell_faults(self) -> Iterator[Fault]:
        yield from self._formulas.values()
        decoders = [*self._decoders, *(self._follow_up.numbers if self._follow_up else ())]
        numeric = [decoder for decoder in decoders if isinstance(decoder, NumberDecoder)]
        decimals = {mark for decoder in numeric for mark in decoder.evidence.decimals}
        for decoder in decoders:
            yield from decoder.faults
            if isinstance(decoder, NumberDecoder) and not self.table.numbers_checked:
                for mark, doubt in decoder.doubts.items():
                    if not decoder.evidence.settles(mark, decimals):
                        yield doubt
        yield from self._follow_up.faults() if self._follow_up else ()
        for identities in self._identities:
            yield from identities.faults()
        yield from (cluster.absent for cluster in self._clusters)


def _eligible(criterion: Field, values: Array) -> Array:
    """A missing value meets no criterion."""
    if criterion.labels:
        return values < len(criterion.eligible)
    low = -np.inf if criterion.low is None else criterion.low
    high = np.inf if criterion.high is None else criterion.high
    return (low <= values) & (values <= high)
