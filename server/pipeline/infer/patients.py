"""Who was in the study: counts by site, exclusions, the baseline table and the missing values."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np

from causalrff.common.kernels.ranks import RankScale
from causalrff.common.privacy.cells import FEW
from causalrff.common.privacy.withholding import withhold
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
from causalrff.server.pipeline.census import Census
from causalrff.server.pipeline.score import Scores


@dataclass(frozen=True)
class Measurements:
    """A continuous covariate's values, with extreme ones pulled in."""

    place: int  # among the continuous covariates
    scale: RankScale
    count: Array  # (arms,), and the next two
    mean: Array
    variance: Array


@dataclass(frozen=True)
class CovariateFacts:
    """All that the sites said of one covariate. A negative count is a code."""

    name: str
    place: int
    levels: tuple[str, ...]  # none if it is continuous
    counts: Array  # (classes, arms): each level's or those with a value, then those who lack it
    missing: Array  # (sites,)
    absent: Array  # (levels, sites): where nobody has each
    values: Measurements | None


def covariate_facts(study: Study, census: Census, scores: Scores) -> list[CovariateFacts]:
    """One for each of the `study`'s covariates, from its `census` and `scores`."""
    layout, (count, total, squares) = scores.scoring.basis.layout, scores.totals.baseline
    counts = np.split(census.tally.covariates, np.cumsum(np.maximum(layout.levels, 1) + 1))
    absent = np.array([each.levels == 0 for each in scores.profiles]).T
    by_covariate = np.split(absent, np.cumsum(layout.levels))
    missing = np.array([each.missing for each in scores.profiles]).T
    mean = total / np.maximum(count, 1)
    variance = np.maximum(squares - mean * total, 0) / np.maximum(count - 1, 1)
    values = {
        covariate: Measurements(
            at,
            scale,
            np.rint(count[:, at]),
            scale.mean + scale.sd * mean[:, at],
            scale.sd**2 * variance[:, at],
        )
        for at, (covariate, scale) in enumerate(
            zip(layout.inputs.ranked, layout.scales, strict=False)
        )
    }
    return [
        CovariateFacts(
            name, at, each.level_names, counts[at], missing[at], by_covariate[at], values.get(at)
        )
        for at, (name, each) in enumerate(study.covariates.items())
    ]


class PatientTables:
    """A `study`'s tables from its `census`, with small counts withheld and this `arm` treated."""

    def __init__(self, study: Study, census: Census, arm: int = 1) -> None:
        self._study, self._roster, self._arm = study, census.roster, arm
        self._min_cell = census.roster.reporting_min_cell
        self._kept = withhold(census.roster.arms, self._min_cell)
        self._excluded = withhold(
            np.where(bool(study.privacy), FEW, census.excluded), self._min_cell
        )

    def by_site(self) -> dict[str, Patients]:
        """Each site's counts."""
        lines = zip(self._kept.row_totals, self._kept.cells, self._excluded.row_totals, strict=True)
        return dict(zip(self._study.sites, starmap(self._patients, lines), strict=True))

    def total(self) -> Patients:
        """The counts over all sites."""
        return self._patients(self._kept.total, self._kept.column_totals, self._excluded.total)

    def exclusions(self) -> Iterator[Exclusion]:
        """One for each reason."""
        shown, study = self._excluded, self._study
        for reason, total, *cells in zip(
            study.exclusion_reasons, shown.column_totals, *shown.cells, strict=True
        ):
            yield Exclusion(
                reason=reason, rows=total, sites=dict(zip(study.sites, cells, strict=True))
            )

    def baseline(self, covariate: CovariateFacts) -> Iterator[Characteristic]:
        """The lines of the baseline table for one `covariate`."""
        name, values = covariate.name, covariate.values
        *cells, lacking = withhold(covariate.counts, self._min_cell).cells
        for level, counts in zip(covariate.levels, cells, strict=False):
            yield self._line(name, "level", level, [Cell(count=count) for count in counts])
        if values:
            measured = [
                Cell(count=shown, mean=mean, sd=variance**0.5 if count > 1 else None)
                if count >= max(self._min_cell, 1)
                else Cell(count=shown)
                for shown, count, mean, variance in zip(
                    cells[0], values.count, values.mean, values.variance, strict=True
                )
            ]
            yield self._line(name, "continuous", None, measured)
        if covariate.counts[-1].any():
            yield self._line(name, "missing", None, [Cell(count=count) for count in lacking])

    def missing(self, covariate: CovariateFacts) -> Iterator[Gaps]:
        """How many lack this `covariate`, if any do."""
        if covariate.missing.any():
            # Beside this total, the baseline table's levels would give a withheld one away.
            total = withhold(covariate.counts, self._min_cell).row_totals[-1]
            rows, sites = self.lacking(covariate.missing, self._roster.rows, total, None)
            yield Gaps(covariate=covariate.name, rows=rows, sites=sites)

    def lacking(
        self, counts: Array, among: Array, total: Count, arm: int | None
    ) -> tuple[Count, dict[str, Count]]:
        """What may be shown of how many patients lack something, in all and at each site.

        Args:
            counts: (sites,), coded.
            among: (sites,): how many could have had it.
            total: Their total, if the table that it comes from shows it.
            arm: Whose patients they are, or None for all arms'.
        """
        table = np.column_stack([counts, np.where(counts < 0, FEW, among - counts)])
        totals = None if total is None else [total, among.sum() - total]
        shown = withhold(table, self._min_cell, totals)
        sizes = self._kept.row_totals if arm is None else [each[arm] for each in self._kept.cells]
        # Where everybody lacks it, the count is the site's size. And counts add up to their total.
        sites = {
            site: None if count and (size is None or total is None) else cells[0]
            for site, size, count, cells in zip(
                self._study.sites, sizes, counts, shown.cells, strict=True
            )
        }
        shown_sum = sum(filter(None, sites.values()))
        if total is None or 0 < total - shown_sum < self._min_cell:
            return None, sites
        return shown.column_totals[0], sites

    def unrecorded(self, covariate: CovariateFacts) -> Iterator[Unrecorded]:
        """Where nobody has this `covariate`, or one of its levels."""
        sites, never = np.array(self._study.sites, object), covariate.missing == self._roster.rows
        for level, where in zip([None, *covariate.levels], [never, *covariate.absent], strict=True):
            if where.any():
                yield Unrecorded(covariate=covariate.name, level=level, sites=sites[where].tolist())

    def _patients(self, rows: Count, arms: list[Count], excluded: Count) -> Patients:
        return Patients(rows=rows, excluded=excluded, **self._by_arm(arms))

    def _line(self, name: str, kind: Kind, level: str | None, arms: list[Cell]) -> Characteristic:
        return Characteristic(covariate=name, kind=kind, level=level, **self._by_arm(arms))

    def _by_arm(self, cells: list[Any]) -> dict[str, Any]:
        every = zip(self._study.arms, cells, strict=True) if self._study.has_several_arms else ()
        return {"control": cells[0], "treated": cells[self._arm], "arms": dict(every)}
