"""The baseline table by site, from each site's profile."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.privacy.cells import ALL_BUT_FEW
from causalrff.common.queries.scoring.profile import NO_SD
from causalrff.common.results.diagnostics import Cell, Kind, SiteCharacteristic
from causalrff.server.pipeline.infer.patients import CovariateFacts, PatientTables
from causalrff.server.pipeline.score import Scores


def site_baseline(
    tables: PatientTables, covariates: list[CovariateFacts], scores: Scores
) -> Iterator[SiteCharacteristic]:
    """The lines for these `covariates`, from the `scores`, beside the other `tables`."""
    sizes = {site: each.rows for site, each in tables.by_site().items()}
    counts = iter(np.array([each.levels for each in scores.profiles]).T.tolist())

    def line(name: str, kind: Kind, level: str | None, cells: list[Cell]) -> SiteCharacteristic:
        # A site whose size is withheld would give it away, or show a mean of very few.
        shown = {
            site: cell if sizes[site] else Cell() for site, cell in zip(sizes, cells, strict=True)
        }
        return SiteCharacteristic(covariate=name, kind=kind, level=level, sites=shown)

    for each in covariates if len(sizes) > 1 else []:
        for level in each.levels:
            cells = [Cell(count=None if count < 0 else count) for count in next(counts)]
            yield line(each.name, "level", level, cells)
        if values := each.values:
            at, scale = values.place, values.scale
            cells = [
                Cell(mean=scale.mean + scale.sd * own.mean[at], sd=scale.sd * own.sd[at])
                if own.sd[at] != NO_SD and missing != ALL_BUT_FEW
                else Cell()
                for own, missing in zip(scores.profiles, each.missing, strict=True)
            ]
            yield line(each.name, "continuous", None, cells)
        for gaps in tables.missing(each):
            yield line(each.name, "missing", None, [Cell(count=n) for n in gaps.sites.values()])
