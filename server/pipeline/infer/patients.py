"""Who was in the study: counts by site, exclusions, the baseline table and the gaps."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.scaling import encoded_columns
from causalrff.common.queries.summarise import level_names
from causalrff.common.records import Array
from causalrff.common.results.diagnostics import (
    Cell,
    Characteristic,
    Exclusion,
    Gaps,
    Kind,
    Patients,
    Unrecorded,
)
from causalrff.common.results.estimates import Count
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.infer.withholding import withhold


@dataclass(frozen=True)
class Tally:
    """One covariate's counts. A continuous one has a single level: having a value."""

    covariate: str
    columns: list[int]  # its encoded columns, without that of its gaps
    gap_column: int
    levels: tuple[str, ...]  # none if continuous
    counts: Array  # (sites, 2, levels + 1); the gaps are last


def tallies(study: Study, description: Description) -> list[Tally]:
    places: dict[str, list[int]] = {name: [] for name in study.covariates}
    for index, column in enumerate(encoded_columns(study)):
        places[column.covariate].append(index)
    found = []
    for name, (*columns, gap_column) in places.items():
        present = description.present[:, :, columns[:1]]
        levels = () if study.covariates[name].type == "continuous" else level_names(study, name)
        later = np.rint(present * description.means[:, :, columns if levels else []])
        first = present - later.sum(axis=2, keepdims=True)
        counts = np.concatenate([first, later, description.counts[:, :, None] - present], axis=2)
        found.append(Tally(name, columns, gap_column, levels, counts.astype(int)))
    return found


def pooled(present: Array, means: Array, squares: Array) -> tuple[Array, Array]:
    """The mean and variance over the first axis, from each part's count, mean and squares."""
    count = present.sum(axis=0)
    mean = np.sum(present * means, axis=0) / np.maximum(count, 1)
    spread = np.sum(squares + present * (means - mean) ** 2, axis=0)
    return mean, spread / np.maximum(count - 1, 1)


class Census:
    def __init__(self, study: Study, sites: tuple[str, ...], description: Description) -> None:
        self.tallies = tallies(study, description)
        self.min_cell = int(description.min_cell.max())
        self._study = study
        self._sites = sites
        self._description = description
        self._kept = withhold(description.counts, self.min_cell)
        self._excluded = withhold(description.excluded, self.min_cell)

    def by_site(self) -> dict[str, Patients]:
        lines = zip(self._kept.row_totals, self._kept.cells, self._excluded.row_totals, strict=True)
        return {site: _patients(*line) for site, line in zip(self._sites, lines, strict=True)}

    def total(self) -> Patients:
        return _patients(self._kept.total, self._kept.column_totals, self._excluded.total)

    def exclusions(self) -> list[Exclusion]:
        shown = self._excluded
        return [
            Exclusion(reason=reason, rows=total, sites=dict(zip(self._sites, cells, strict=True)))
            for reason, total, *cells in zip(
                self._study.exclusion_reasons, shown.column_totals, *shown.cells, strict=True
            )
        ]

    def baseline(self) -> list[Characteristic]:
        found = self._description
        means, variances = pooled(found.present, found.means, found.squares)
        lines = []
        for tally in self.tallies:
            counts = tally.counts.sum(axis=0).T
            *cells, gaps = withhold(counts, self.min_cell).cells
            name, at = tally.covariate, tally.columns[0]
            if tally.levels:
                for level, pair in zip(tally.levels, cells, strict=True):
                    lines.append(_line(name, "level", level, [Cell(count=n) for n in pair]))
            else:
                measured = [
                    Cell(count=shown, mean=mean, sd=variance**0.5 if count > 1 else None)
                    if count >= max(self.min_cell, 1)
                    else Cell(count=shown)
                    for shown, count, mean, variance in zip(
                        cells[0], counts[0], means[:, at], variances[:, at], strict=True
                    )
                ]
                lines.append(_line(name, "continuous", None, measured))
            if counts[-1].any():
                lines.append(_line(name, "missing", None, [Cell(count=n) for n in gaps]))
        return lines

    def missing(self) -> list[Gaps]:
        found = []
        for tally in self.tallies:
            gaps = tally.counts[:, :, -1].sum(axis=1)
            if gaps.any():
                table = np.column_stack([gaps, self._description.rows - gaps])
                shown = withhold(table, self.min_cell)
                # The baseline table's levels would give a withheld one away beside this total,
                # or beside the sites' counts that add up to it.
                total = withhold(tally.counts.sum(axis=0).T, self.min_cell).row_totals[-1]
                # Where every value is a gap, the count would be the site's size.
                sites = {
                    site: None if rows is None or (total is None and cells[0]) else cells[0]
                    for site, rows, cells in zip(
                        self._sites, self._kept.row_totals, shown.cells, strict=True
                    )
                }
                rows = None if total is None else shown.column_totals[0]
                found.append(Gaps(covariate=tally.covariate, rows=rows, sites=sites))
        return found

    def unrecorded(self) -> list[Unrecorded]:
        """At a site with few patients, what none of them has would describe each."""
        named, found = np.array(self._sites, object), []
        for tally in self.tallies:
            counts = tally.counts[:, :, :-1].sum(axis=1)
            present = counts.sum(axis=1)
            absent = [(None, (present == 0) & (self._description.rows >= self.min_cell))]
            absent_levels = (counts.T == 0) & (present >= max(self.min_cell, 1))
            for level, where in [*absent, *zip(tally.levels, absent_levels, strict=False)]:
                if where.any():
                    sites = named[where].tolist()
                    found.append(Unrecorded(covariate=tally.covariate, level=level, sites=sites))
        return found


def _patients(rows: Count, arms: list[Count], excluded: Count) -> Patients:
    return Patients(rows=rows, control=arms[0], treated=arms[1], excluded=excluded)


def _line(covariate: str, kind: Kind, level: str | None, arms: list[Cell]) -> Characteristic:
    return Characteristic(
        covariate=covariate, kind=kind, level=level, control=arms[0], treated=arms[1]
    )
