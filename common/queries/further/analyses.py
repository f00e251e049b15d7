"""The totals behind each sensitivity analysis. A site refuses one that would expose a few rows."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.models.propensity import arm_probabilities, pairwise_targets
from causalrff.common.names import fold
from causalrff.common.privacy.cells import is_small
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.further.models import HomeRegressions
from causalrff.common.queries.further.score import OutcomeSums, Question, outcome_sums
from causalrff.common.queries.further.used import can_compare, kept_apart, used_rows
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.patients import ScoredSite
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.queries.scoring.subgroups import subgroup_of, subgroup_rules
from causalrff.common.records import Array, Record, Shapes, nested_shapes, zeros
from causalrff.common.study.analyses import Analysis
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class AnalysisSums(Record):
    analyses: tuple[OutcomeSums, ...]
    refused: Array  # (analyses,): by how many sites


def eligible_rows(rows: Rows, analysis: Analysis) -> Array:
    """(rows,): which of a site's `rows` an `analysis` keeps. A missing value meets no criterion."""
    found, covariates = np.ones(rows.count, bool), rows.study.covariates
    for name, rule in analysis.eligibility.items():
        values = rows.cohort.covariates[:, list(covariates).index(name)]
        if rule.levels:
            names = list(map(fold, covariates[name].level_names))
            found &= np.isin(values, [names.index(fold(level)) for level in rule.levels])
        found &= True if rule.min is None else values >= rule.min
        found &= True if rule.max is None else values <= rule.max
    return found


def _completeness(rows: Rows, request: ScoreRequest, asked: Question) -> Array:
    """(rows,): the chance of being complete. A criterion changes it, by leaving out any gaps."""
    flags = zip(rows.study.covariates, request.scoring.flagged, strict=True)
    regressions = HomeRegressions(rows, request.final, [name for name, flag in flags if not flag])
    return regressions.chances(np.where(asked.within, asked.complete, np.nan))


def _propensity(regressions: HomeRegressions, within: Array) -> Array:
    """(rows, arms), by a site's `regressions` on the rows `within` an analysis."""
    rows = regressions.rows
    arm = np.where(within, rows.cohort.treatment, np.nan)
    pairwise = [regressions.chances(pairwise_targets(arm, at)) for at in range(1, len(rows.arms))]
    return arm_probabilities(np.column_stack(pairwise))


def _reported(site: ScoredSite, request: ScoreRequest) -> list[Array]:
    """The sets of a `site`'s rows whose outcomes the scores add up, and what each leaves."""
    scoring, sets = request.scoring, [site.has_outcome]
    for rules in subgroup_rules(site.rows.study, scoring.basis, scoring.roles):
        classes = subgroup_of(site, rules, scoring.roles)
        for inside in np.equal.outer(range(len(rules.rare)), classes):
            sets += [site.has_outcome & inside, site.has_outcome & ~inside]
    return sets


class AnalysisQuery(SummedQuery[ScoreRequest, AnalysisSums]):
    name = "analyses"
    sends = (
        "For each sensitivity analysis: sums and summed products of the doubly robust scores' "
        "differences between the arms, and how many patients are behind them. This site refuses "
        "one whose patients are few in an arm, or differ from another's by few, and says only that."
    )
    max_rounds = 1
    request = ScoreRequest
    reply = AnalysisSums
    encoding = WIDE

    def label(self, request: ScoreRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        return self.name.encode() + b"\0" + request.scoring.digest

    def reply_shapes(self, study: Study, request: ScoreRequest) -> Shapes:
        count = len(study.analyses)
        each = {f"analyses#{at}": OutcomeSums.shapes(study) for at in range(count)}
        return nested_shapes(**each, refused=(count,))

    def compute(self, rows: Rows, request: ScoreRequest) -> AnalysisSums:
        study, nothing = rows.study, zeros(AnalysisSums, self.reply_shapes(rows.study, request))
        if not request.scoring.roles.compared[rows.place]:
            return nothing
        found, site = used_rows(rows, request), request.at_home(rows)[0]
        arm, min_cell = rows.cohort.treatment.astype(int), site.layout.roster.min_cell
        populations = [np.zeros(rows.count, bool), np.ones(rows.count, bool)]
        outcomes, sums = [found.primary, *_reported(site, request)], list(nothing.analyses)
        refused, reporting = np.zeros(len(sums)), request.scoring.roles.reporting[rows.place]
        for at, analysis in enumerate(study.analyses):
            if not (within := eligible_rows(rows, analysis)).any():
                continue
            apart = [np.bincount(arm[within != other]) for other in populations]
            order = rows.random("analysis", at).permutation(rows.shuffled)
            others = [*populations, within, *outcomes]
            used = kept_apart(within & found.primary, others, arm, order, min_cell)
            exposing = is_small(np.concatenate(apart), min_cell).any()
            # Without covariates it is this site's crude difference, which may hide another's.
            exposing |= analysis.covariates is not None and not reporting
            if exposing or not can_compare(rows.cohort, used, len(rows.arms), min_cell):
                refused[at] = 1
                continue
            populations += [within, ~within]
            outcomes += [used, found.primary & ~used]
            estimand = analysis.estimand or study.estimand
            question = Question(study.outcome, rows.cohort, estimand, within, used, found.complete)
            regressions = HomeRegressions(rows, request.final, analysis.covariates)
            if analysis.covariates is not None and study.treatment.probability is None:
                question = replace(question, propensity=_propensity(regressions, within))
            if analysis.eligibility and not found.complete.all():
                question = replace(question, completeness=_completeness(rows, request, question))
            sums[at] = outcome_sums(site, regressions, question).differences()
        return AnalysisSums(tuple(sums), refused)


ANALYSES = AnalysisQuery()
