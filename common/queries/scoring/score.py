"""Score: the totals behind every average effect and check, and each site's own share of a few."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.estimands.scores import ESTIMANDS
from causalrff.common.kernels.inputs import Inputs
from causalrff.common.privacy.cells import ALL_BUT_FEW, blurred
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import Checked, OwnQuery, SummedQuery, Witness
from causalrff.common.queries.census import Roster
from causalrff.common.queries.codes.shift import CodeShift, primary_offsets
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring import checks
from causalrff.common.queries.scoring.averages import AverageSums, site_sums
from causalrff.common.queries.scoring.checks import BalanceSums, WeightSums
from causalrff.common.queries.scoring.columns import reported_columns
from causalrff.common.queries.scoring.patients import ScoredSite
from causalrff.common.queries.scoring.profile import missing_counts
from causalrff.common.queries.scoring.roles import Roles, roles
from causalrff.common.queries.scoring.subgroups import SubgroupSums, subgroup_rules, subgroup_sums
from causalrff.common.queries.survival.levels import Baselines, check_baselines
from causalrff.common.queries.survival.patients import scored_site
from causalrff.common.records import (
    Array,
    Record,
    Shapes,
    expect,
    expect_whole,
    nested_shapes,
    triangle,
    zeros,
)
from causalrff.common.study.plan import Study


def lacks_flagged(roster: Roster, place: int, missing: Array, flagged: Array) -> bool:
    """Whether a site cannot compare its arms, for want of a covariate that confounds.

    A very small site stays as it was, or else the two estimates would differ by its few rows.

    Args:
        roster: The study's.
        place: The site's.
        missing: (covariates,): its coded counts of the patients who lack each.
        flagged: (covariates,): 1 for each whose missing values would bias the estimate.
    """
    lacks = np.isin(missing[flagged > 0], [roster.rows[place], ALL_BUT_FEW]).any()
    return bool(lacks and roster.arms[place].min() >= roster.min_cell)


@dataclass(frozen=True, eq=False)
class Scoring(Checked):
    """What all sites are told alike. A run has only one."""

    basis: Basis
    flagged: Array  # (covariates,): 1 if the rows that lack it are to borrow their effect
    apart: Array  # (sites,): 1 for each that `lacks_flagged`. A site checks its own.
    baselines: Baselines | None = None  # for a survival outcome
    code_shift: CodeShift | None = None  # the total, if it calls for each site's `code_offsets`

    @cached_property
    def roles(self) -> Roles:
        return roles(self.basis, tuple(np.flatnonzero(self.apart).tolist()))

    def check(self, site: Witness) -> None:
        rows, roster = site.rows, self.basis.layout.roster
        expect_whole("flagged", self.flagged, 0, 1, len(rows.study.covariates))
        expect_whole("apart", self.apart, 0, 1, len(rows.study.sites))
        check_baselines(self.baselines, self.basis.layout)
        expect(rows.study.codes or not self.code_shift, "the plan has no codes")
        missing = missing_counts(rows, roster.reporting_min_cell)
        lacks = lacks_flagged(roster, rows.place, missing, self.flagged)
        expect(self.apart[rows.place] == lacks, "the request is wrong about this site")
        site.commit("scoring", self.digest)


@dataclass(frozen=True, eq=False)
class ScoreRequest(Record):
    scoring: Scoring
    final: FinalFit  # the site's own group's

    def at_home(self, rows: Rows) -> tuple[ScoredSite, AverageSums, WeightSums, Array]:
        """The site with these `rows`, and its `site_sums` and `overlap_sums`, worked out once."""

        def make() -> tuple[ScoredSite, AverageSums, WeightSums, Array]:
            site = scored_site(rows, self.final, self.scoring.flagged, self.scoring.baselines)
            if self.scoring.code_shift:
                site.offsets = primary_offsets(rows, self.final, self.scoring.baselines)
            compared = bool(self.scoring.roles.compared[rows.place])
            weights, histogram = checks.overlap_sums(site)
            weights = WeightSums(weights.sums * compared, weights.clipped * compared)
            return site, site_sums(site, compared), weights, histogram * compared

        return rows.latest("scored", self.digest, make)


@dataclass(frozen=True, eq=False)
class ScoreTotals(Record):
    averages: AverageSums  # of one class, everybody
    subgroups: tuple[SubgroupSums, ...]
    unclustered: ScoreMoments  # the plan's estimand's differences, were rows independent
    lost: Array  # `lost_sums`
    slope: Array  # `slope_sums`
    weights: WeightSums
    histogram: Array  # as `overlap_sums` gives it
    balance: BalanceSums
    baseline: Array  # `ReportedColumns.moments`
    strays: Array  # (continuous covariates,), `blurred`
    heavy_tails: Array  # (): at how many sites the outcome `has_heavy_tails`


def score_shapes(study: Study, inputs: Inputs) -> Shapes:
    """Those of `ScoreTotals` in a `study` with these `inputs`."""
    arms = len(study.arms)
    subgroups = {
        f"subgroups#{at}": SubgroupSums.shapes(study, name)
        for at, name in enumerate(study.subgroups)
    }
    return nested_shapes(
        averages=AverageSums.shapes(study, 1),
        **subgroups,
        unclustered=ScoreMoments.shapes(arms),
        lost=(arms,),
        slope=(3, arms - 1),
        weights=WeightSums.shapes(study),
        histogram=(2 * (arms - 1), len(checks.PROPENSITY_EDGES) - 1),
        balance=BalanceSums.shapes(study, inputs),
        baseline=(3, arms, len(inputs.ranked)),
        strays=(len(inputs.ranked),),
        heavy_tails=(),
    )


class ScoreQuery(SummedQuery[ScoreRequest, ScoreTotals]):
    name = "score"
    sends = (
        "Sums and summed products of the outcome, the doubly robust scores and the model's effect, "
        "over all patients and in each subgroup. For each arm: summed weights, a histogram of the "
        "probability of treatment, and sums of the covariates with extreme values pulled in. Also "
        "about how many weights were bounded and values far off, and if an outcome is extreme."
    )
    max_rounds = 1
    request = ScoreRequest
    reply = ScoreTotals
    encoding = WIDE

    def label(self, request: ScoreRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        return self.name.encode() + b"\0" + request.scoring.digest

    def reply_shapes(self, study: Study, request: ScoreRequest) -> Shapes:
        return score_shapes(study, request.scoring.basis.layout.inputs)

    def compute(self, rows: Rows, request: ScoreRequest) -> ScoreTotals:
        study, basis, found = rows.study, request.scoring.basis, request.scoring.roles
        nothing = zeros(ScoreTotals, self.reply_shapes(study, request))
        if not found.scored[rows.place]:
            return nothing
        site, sums, weights, histogram = request.at_home(rows)
        columns, baseline = reported_columns(rows, basis)
        compared = found.compared[rows.place]
        roster = basis.layout.roster
        if np.count_nonzero(roster.arms[found.compared] @ rows.arms) == 1:  # it is the site's own
            histogram = checks.coarse_histogram(histogram, found.min_cell)
        return ScoreTotals(
            averages=sums.guarded() if found.total_guarded else sums,
            subgroups=tuple(
                subgroup_sums(site, rules, found) for rules in subgroup_rules(study, basis, found)
            ),
            unclustered=_unclustered(site) if compared and study.cluster else nothing.unclustered,
            lost=checks.lost_sums(site) if compared else nothing.lost,
            slope=checks.slope_sums(site) if compared and rows.has_every_arm else nothing.slope,
            weights=weights,
            histogram=histogram,
            balance=checks.balance_sums(site, columns),
            baseline=baseline,
            strays=blurred(columns.strays, found.min_cell),
            heavy_tails=np.array(float(checks.has_heavy_tails(site))),
        )


def _unclustered(site: ScoredSite) -> ScoreMoments:
    def work(index: int) -> tuple[Array, ...]:
        columns = ESTIMANDS[site.rows.study.estimand].scores(site.chunk(index).adjusted).columns
        return columns.sum(axis=0), triangle(columns.T @ columns)

    return ScoreMoments(*site.rows.total(work)).centred(site.rows.count).differences()


SCORE = ScoreQuery()


@dataclass(frozen=True, eq=False)
class SiteScores(Record):
    averages: AverageSums  # of one class, everybody; or of none before unblinding
    weights: WeightSums
    percentiles: Array  # (2 × other arms, 3), of the propensity in each histogram


def site_score_shapes(study: Study) -> Shapes:
    """Those of `SiteScores` in this `study`."""
    return nested_shapes(
        averages=AverageSums.shapes(study, 0 if study.is_blind else 1),
        weights=WeightSums.shapes(study),
        percentiles=(2 * (len(study.arms) - 1), 3),
    )


class SiteScoreQuery(OwnQuery[ScoreRequest, SiteScores]):
    name = "site_score"
    sends = (
        "This site's own average effects, as sums and summed products over all its patients, with "
        "how many in each arm have an outcome; its summed weights; and three percentiles of the "
        "probability of treatment. A site with few events sends only adjusted differences. One "
        "with a small arm sends nothing. So do the sites that are needed to hide either in a total."
    )
    max_rounds = 1
    request = ScoreRequest
    reply = SiteScores

    def reply_shapes(self, study: Study, request: ScoreRequest) -> Shapes:
        return site_score_shapes(study)

    def check_reply(self, study: Study, request: ScoreRequest, reply: SiteScores) -> None:
        super().check_reply(study, request, reply)
        counts = reply.averages.rows, reply.averages.units, *reply.weights.arrays().values()
        expect(all(np.all(each >= 0) for each in counts), "a count or a weight is negative")
        expect(all(np.all(np.abs(a) < 1e38) for a in reply.arrays().values()), "a sum is too large")

    def compute(self, rows: Rows, request: ScoreRequest) -> SiteScores:
        found = request.scoring.roles
        if not found.reporting[rows.place]:
            return zeros(SiteScores, site_score_shapes(rows.study))
        _, sums, weights, histogram = request.at_home(rows)
        sums = sums[:0] if rows.study.is_blind else sums
        return SiteScores(
            sums.guarded() if found.guarded[rows.place] else sums,
            weights,
            checks.percentiles(checks.coarse_histogram(histogram, found.min_cell)),
        )


SITE_SCORE = SiteScoreQuery()
