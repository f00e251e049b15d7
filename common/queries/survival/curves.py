"""The totals behind each arm's curve, and each site's own account of its follow-up."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.estimands.scores import ESTIMANDS, RowScores, crude_scores
from causalrff.common.privacy.cells import FEW, is_small
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import OwnQuery, SummedQuery
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.roles import roles
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.queries.survival.life_table import (
    LifeTable,
    counted_sites,
    grid_step,
    life_table,
)
from causalrff.common.queries.survival.patients import FollowedSite
from causalrff.common.records import (
    Array,
    Record,
    Shapes,
    expect_whole,
    nested_shapes,
    triangle,
    zeros,
)
from causalrff.common.study.cohort import CAUSES, EVENT, FOLLOWED
from causalrff.common.study.limits import MAX_FILE_ROWS
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class CurveSums(Record):
    """In the moments, each figure's arms stand in turn where the arms alone would."""

    adjusted: ScoreMoments  # of the plan's estimand, for the figures of `FollowedSite.curves`
    crude: ScoreMoments  # for the risk at each end
    table: LifeTable  # as the sites' policies let it be reported


class CurveQuery(SummedQuery[ScoreRequest, CurveSums]):
    name = "curves"
    sends = (
        "Sums and summed products of the crude and the doubly robust scores at the end of each "
        "interval, and the counts by interval again. Nothing, if the total has few events."
    )
    max_rounds = 1
    request = ScoreRequest
    reply = CurveSums
    encoding = WIDE

    def label(self, request: ScoreRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        return self.name.encode() + b"\0" + request.scoring.digest

    def reply_shapes(self, study: Study, request: ScoreRequest) -> Shapes:
        arms, ends = len(study.arms), len(request.scoring.basis.layout.timed.kept)
        return nested_shapes(
            adjusted=ScoreMoments.shapes((2 * ends + 1) * arms),
            crude=ScoreMoments.shapes(ends * arms),
            table=LifeTable.shapes(study, ends),
        )

    def compute(self, rows: Rows, request: ScoreRequest) -> CurveSums:
        found, cuts = request.scoring.roles, request.scoring.basis.layout.timed.cuts
        nothing = zeros(CurveSums, self.reply_shapes(rows.study, request))
        if found.total_guarded or not counted_sites(cuts.roster)[rows.place]:
            return nothing
        site, estimand = request.at_home(rows)[0], ESTIMANDS[rows.study.estimand]
        assert isinstance(site, FollowedSite)

        def sums(at: Array, scores: list[RowScores]) -> tuple[Array, Array]:
            columns = np.hstack([*(s.weight for s in scores), *(s.value for s in scores)])
            units = site.unit_sums(at, columns)
            return units.sum(axis=0), triangle(units.T @ units)

        def work(index: int) -> tuple[Array, ...]:
            chunk, (expected, seen) = site.chunk(index), site.curves(index)
            # Adding a zero that is NaN where the outcome is missing keeps it so.
            seen, pooled = seen.T + 0 * chunk.adjusted.outcome, site.pooled_outcomes(chunk.at).T
            # An offset is to the risk by the horizon, and other figures have theirs in proportion.
            share = chunk.adjusted.offset / np.maximum(chunk.adjusted.expected, 1e-12)
            adjusted = [
                estimand.scores(replace(chunk.adjusted, outcome=y, expected=m, offset=share * m))
                for y, m in zip(seen, expected.swapaxes(0, 1), strict=True)
            ]
            crude = [
                crude_scores(replace(chunk.plain, outcome=each + 0 * chunk.plain.outcome))
                for each in pooled
            ]
            return *sums(chunk.at, adjusted), *sums(chunk.at, crude)

        totals = rows.total(work)
        adjusted = ScoreMoments(*totals[:2]).centred(site.units)
        return CurveSums(
            adjusted if found.compared[rows.place] else nothing.adjusted,
            ScoreMoments(*totals[2:]),
            life_table(rows, cuts, found.min_cell),
        )


CURVES = CurveQuery()


@dataclass(frozen=True, eq=False)
class SiteFollowUp(Record):
    """`FEW` stands for a figure that is withheld."""

    endings: Array  # (causes and then `FOLLOWED`, arms)
    mean_time: Array  # (arms,), up to the horizon, in the plan's unit


def follow_up_shapes(study: Study) -> Shapes:
    """Those of a `SiteFollowUp` in this `study`."""
    return {"endings": (len(CAUSES) + 1, len(study.arms)), "mean_time": (len(study.arms),)}


class FollowUpQuery(OwnQuery[Basis, SiteFollowUp]):
    name = "follow_up"
    sends = (
        "For each arm, how many patients had the event, had a competing one, were censored or were "
        "followed to the horizon, to the nearest multiple of min_cell and with 'few' for less; and "
        "their mean follow-up, rounded. A site with a small arm sends nothing."
    )
    max_rounds = 1
    request = Basis
    reply = SiteFollowUp

    def reply_shapes(self, study: Study, request: Basis) -> Shapes:
        return follow_up_shapes(study)

    def check_reply(self, study: Study, request: Basis, reply: SiteFollowUp) -> None:
        super().check_reply(study, request, reply)
        expect_whole("endings", reply.endings, FEW, 2 * MAX_FILE_ROWS, *reply.endings.shape)

    def compute(self, rows: Rows, request: Basis) -> SiteFollowUp:
        found, horizon = roles(request), request.layout.timed.cuts.times[-1]
        (time, ending), arms = rows.cohort.follow_up, np.eye(len(rows.arms))
        in_arm, step = arms[rows.cohort.treatment.astype(int)], max(found.min_cell, 1)
        counts = np.equal.outer([*CAUSES, FOLLOWED], ending) @ in_arm
        mean = horizon * (time * ~np.isnan(ending)) @ in_arm / np.maximum(counts.sum(0), 1)
        # Exact figures could be taken off the totals, to leave another site's small cell.
        shown = np.where(is_small(counts, step), FEW, np.rint(counts / step) * step)
        if step > 1:
            mean = np.minimum(np.rint(mean / grid_step(horizon)) * grid_step(horizon), horizon)
            shown[EVENT] = np.where(found.guarded[rows.place], FEW, shown[EVENT])
        unknown = is_small(counts[:FOLLOWED].sum(axis=0), step) | (counts.sum(axis=0) == 0)
        silent = not found.reporting[rows.place]
        return SiteFollowUp(
            np.where(silent, FEW, shown).astype(np.int64), np.where(unknown | silent, FEW, mean)
        )


FOLLOW_UP = FollowUpQuery()
