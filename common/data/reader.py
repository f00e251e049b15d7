"""One pass over a table, in the study's terms."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, starmap
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from causalrff.common.data import Source
from causalrff.common.data.batches import BatchDecoder
from causalrff.common.data.code_list import CodeList
from causalrff.common.data.columns import locate
from causalrff.common.data.decoders import LabelDecoder, NumberDecoder
from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import (
    Field,
    Role,
    cohort_fields,
    covariate_fields,
    further_fields,
    further_plans,
    read_mapping,
    target_fields,
    with_mapping,
)
from causalrff.common.data.identities import id_text
from causalrff.common.data.opening import open_table
from causalrff.common.data.rows import CohortBuilder, ReadBatch, append_rows
from causalrff.common.data.screening import outcome_faults, site_faults, with_codes
from causalrff.common.data.table import LINE, UNCALCULATED
from causalrff.common.names import quoted
from causalrff.common.records import Array
from causalrff.common.study.code_table import CodeTable
from causalrff.common.study.cohort import Cohort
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
        plans = further_plans(study) if Role.OUTCOME in roles else []
        further = [with_mapping(further_fields(study, plan), self.mapping) for plan in plans]
        recorded = [field for field in chain(self.fields, *further) if field.mapping.recorded]
        self.table = open_table(source, [f.column for f in recorded], self.mapping, name)
        self.positions, self._header_faults = locate(self.table, recorded)
        self._decoding = BatchDecoder(study, self.fields, self.table, self.positions)
        self.further = [
            BatchDecoder(plan, fields, self.table, self.positions)
            for plan, fields in zip(plans, further, strict=True)
        ]
        mend = "Open it in a spreadsheet, recalculate it (Ctrl+Alt+F9), and save it as xlsx."
        self._formulas = {
            at: Fault(f"column {quoted(self.table.header[at])}", "a formula with no result", mend)
            for at in self.positions.values()
            if self.table.has_formulas
        }

    @classmethod
    def for_cohort(
        cls,
        source: Source,
        study: Study,
        mapping: Path | None,
        name: str = "the data frame",
        site: str | None = None,
    ) -> Self:
        """For all that `study` needs of `source`, by `mapping`. Messages call a frame `name`.

        If the `site` is the plan's target, every row's treatment and outcome are zeros.
        """
        fields = target_fields(study) if site and site == study.target else cohort_fields(study)
        return cls(source, study, mapping, fields, name)

    @classmethod
    def for_covariates(cls, source: Source, study: Study, mapping: Path | None) -> Self:
        """For only the covariates of `study` in `source`, by `mapping`."""
        return cls(source, study, mapping, covariate_fields(study), "the data frame")

    def cohort(self, codes: CodeList | None = None) -> Cohort:
        """The rows that the study keeps, with any `codes` of theirs."""
        builder = CohortBuilder(self.study)
        for rows in self.rows():
            builder.add(rows)
        (cohort,) = self._screened([builder])
        return self._with_code_table(cohort, builder, codes, self.ids["id"]) if codes else cohort

    def cohorts(self, only: SiteLines, codes: Mapping[int, CodeList]) -> dict[int, Cohort]:
        """The rows that the study keeps of `only` these lines, by their site, with any `codes`."""
        builders = {int(site): CohortBuilder(self.study) for site in np.unique(only.sites)}
        for rows in self.rows(only):
            order = np.argsort(rows.sites, kind="stable")
            sites, starts = np.unique(rows.sites[order], return_index=True)
            for site, which in zip(sites, np.split(order, starts)[1:], strict=True):
                builders[site].add(rows.take(which))
        found = dict(zip(builders, self._screened(list(builders.values())), strict=True))
        for site in found.keys() & codes.keys():
            everybody = self.ids_at(only.lines[only.sites == site])
            found[site] = self._with_code_table(found[site], builders[site], codes[site], everybody)
        return found

    @cached_property
    def ids(self) -> pl.DataFrame:
        """Every row's `LINE` and `id`, even an empty row's of a frame. The plan names an id."""
        (field,) = with_mapping([Field(str(self.study.id), Role.ID)], self.mapping)
        at = self.table.position(field.column)
        batches = self.table.rows([at], keep_empty=True)
        return pl.concat(batch.select(LINE, id=id_text(batch[str(at)])) for batch in batches)

    def ids_at(self, lines: Array) -> pl.Series:
        """The ids of the rows at these `lines`."""
        return self.ids["id"].gather(np.searchsorted(self.ids[LINE].to_numpy(), lines))

    def _with_code_table(
        self, cohort: Cohort, builder: CohortBuilder, codes: CodeList, everybody: pl.Series
    ) -> Cohort:
        table = codes.of_patients(self.ids_at(builder.lines), codes.cells.unmatched(everybody))
        return replace(cohort, code_table=table)

    def code_table(self, source: Source, mapping: Path | None) -> CodeTable:
        """The codes in `source`, by `mapping`, of every row that `covariates` gives."""
        codes = CodeList.read(source, self.study, mapping)
        return codes.of_patients(self.ids["id"], codes.cells.unmatched(self.ids["id"]))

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
                ready = [each.observe(batch) for each in (self._decoding, *self.further)]
                if all(ready):
                    yield from starmap(self._decode, waiting)
                    waiting.clear()
        yield from starmap(self._decode, waiting)
        self.table.raise_faults(self._stopping(self._cell_faults()), self._header_faults)

    def clipped(self) -> dict[str, int]:
        """After reading: how many of each column's values [privacy] moved to a bound."""
        numeric = (
            decoder for decoder in self._decoding.decoders if isinstance(decoder, NumberDecoder)
        )
        return {d.field.name: d.outside.count for d in numeric if d.outside.count}

    def date_orders(self) -> dict[str, str]:
        """After reading: the order of day and month in each of the study's columns that has one."""
        timed = filter(None, (each.follow_up for each in (self._decoding, *self.further)))
        return {name: order for each in timed for name, order in each.orders.items()}

    def other_labels(self, criterion: int) -> list[str]:
        """After reading: unknown labels that failed the criterion with the index `criterion`."""
        decoder = self._decoding.decoders[criterion]
        return sorted(decoder.others) if isinstance(decoder, LabelDecoder) else []

    def _screened(self, sites: list[CohortBuilder]) -> list[Cohort]:
        faults = [fault for site in sites for fault in site_faults(self.fields, site)]
        for at, each in enumerate(self.further):
            faults += (f for site in sites for f in outcome_faults(each.fields, site.further[at]))
        self.table.raise_faults(self._stopping(faults))
        return [with_codes(self.fields, site.cohort()) for site in sites]

    def _stopping(self, faults: Iterable[Fault]) -> Iterable[Fault]:
        """Those of `faults` that stop the read."""
        return faults

    def _decode(self, batch: pl.DataFrame, sites: Array) -> ReadBatch:
        further = tuple(each.decode(batch, sites) for each in self.further)
        return replace(self._decoding.decode(batch, sites), further=further)

    def _without_formulas(self, batch: pl.DataFrame) -> pl.DataFrame:
        for at, fault in self._formulas.items():
            cells = batch[str(at)]
            if (found := cells.eq_missing(UNCALCULATED)).any():
                fault.add(found, batch[LINE], cells)
                batch = batch.with_columns(cells.set(found, None))
        return batch

    def _cell_faults(self) -> Iterator[Fault]:
        yield from self._formulas.values()
        everyone = (self._decoding, *self.further)
        decimals = {mark for each in everyone for mark in each.decimals}
        yield from (fault for each in everyone for fault in each.faults(decimals))
