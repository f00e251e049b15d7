"""Levels: time at risk by arm and interval, from which the fitted models get their baselines."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.hazards import Stays
from causalrff.common.models.likelihoods import PoissonLikelihood
from causalrff.common.models.nuisance import COMPETING_EVENT, OUTCOME
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.survival.exposure import lent_times
from causalrff.common.queries.survival.intervals import Intervals
from causalrff.common.queries.survival.life_table import counted_sites
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape
from causalrff.common.study.cohort import CAUSES
from causalrff.common.study.plan import Study

EVENT_MODELS = OUTCOME, COMPETING_EVENT


@dataclass(frozen=True, eq=False)
class LevelRequest(Record):
    final: FinalFit

    @property
    def intervals(self) -> Intervals:
        return self.final.group.kernels.layout.timed


@dataclass(frozen=True, eq=False)
class TimeAtRisk(Record):
    plain: Array  # (arms, intervals)
    weighted: Array  # (2, arms, intervals): by the relative hazard of each of the `EVENT_MODELS`


class LevelQuery(SummedQuery[LevelRequest, TimeAtRisk]):
    name = "levels"
    sends = (
        "For each arm and interval, the summed time at risk, plain and weighted by each patient's "
        "fitted relative hazard."
    )
    max_rounds = 1
    request = LevelRequest
    reply = TimeAtRisk

    def label(self, request: LevelRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        return self.name.encode() + b"\0" + request.final.group.kernels.digest

    def reply_shapes(self, study: Study, request: LevelRequest) -> Shapes:
        size = len(study.arms), len(request.intervals.kept)
        return {"plain": size, "weighted": (len(EVENT_MODELS), *size)}

    def compute(self, rows: Rows, request: LevelRequest) -> TimeAtRisk:
        cuts, (time, ending) = request.intervals.cuts, rows.cohort.follow_up
        if len(cuts.times) == 1:  # which no site has vouched for
            time = lent_times(rows, cuts.roster.min_cell)
        stays = Stays(cuts.ends, time, rows.cohort.treatment.astype(int), len(rows.arms))
        used = ~np.isnan(ending) & counted_sites(cuts.roster)[rows.place]
        models, relative = request.final.at_home(rows), np.zeros((len(EVENT_MODELS), rows.count))
        for line, name in zip(relative, EVENT_MODELS, strict=True):
            if model := models.get(name):
                fitted = np.concatenate(list(rows.map(model.fitted)))
                link = PoissonLikelihood(model.likelihood.centre)
                line[rows.leading(rows.chunks)] = link.relative(fitted)
        weighted = [stays.exposure(used * line) for line in relative]
        return TimeAtRisk(stays.exposure(used), np.array(weighted))


LEVELS = LevelQuery()


@dataclass(frozen=True, eq=False)
class Baselines(Checked):
    """The hazards by arm and interval that the scores use. A run has only one set."""

    intervals: Intervals
    adjusted: Array  # (2, arms, intervals): of the `EVENT_MODELS`, at a relative hazard of one
    crude: Array  # (causes, arms, intervals)

    def check(self, site: Witness) -> None:
        size = len(site.rows.arms), len(self.intervals.kept)
        expect_shape("adjusted", self.adjusted, len(EVENT_MODELS), *size)
        expect_shape("crude", self.crude, len(CAUSES), *size)
        levels = np.vstack([self.adjusted, self.crude])
        expect(np.all((levels >= 0) & (levels < 1e15)), "a level is out of range")
        site.commit("baselines", self.digest)


def check_baselines(baselines: Baselines | None, layout: Layout) -> None:
    """Raise `MalformedError` unless there are `baselines` for just the intervals of a `layout`."""
    expect((baselines and baselines.intervals) == layout.intervals, "the baselines do not fit")
