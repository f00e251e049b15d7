"""The totals behind the effect on each further outcome, under the run's one propensity."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.estimands.scores import CLIP, ESTIMANDS, Nuisances
from causalrff.common.privacy.cells import blurred
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.codes.offsets import code_offsets, residuals_of
from causalrff.common.queries.further.cells import ClearedOutcomes, event_cells
from causalrff.common.queries.further.models import HomeHazards, HomeRegressions
from causalrff.common.queries.further.used import used_rows
from causalrff.common.queries.lending import prepared
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.averages import LEAST_EVENTS
from causalrff.common.queries.scoring.borrowing import Imputation
from causalrff.common.queries.scoring.patients import ScoredSite
from causalrff.common.records import Array, Record, Shapes, nested_shapes, triangle, zeros
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Outcome, Study


@dataclass(frozen=True, eq=False)
class OutcomeSums(Record):
    """Over the sites that can compare their arms on one outcome."""

    moments: ScoreMoments  # of the plan's estimand
    sites: Array  # ()
    rows: Array  # (arms,)
    units: Array  # (arms,): the rows or clusters whose outcome is used
    # (2 × other arms,): in each of a comparison's `event_cells`, up to `LEAST_EVENTS` a site.
    events: Array

    @staticmethod
    def shapes(study: Study) -> Shapes:
        """Those of its arrays in a `study`."""
        arms = len(study.arms)
        return nested_shapes(
            moments=ScoreMoments.shapes(arms),
            sites=(),
            rows=(arms,),
            units=(arms,),
            events=(2 * (arms - 1),),
        )

    def differences(self) -> "OutcomeSums":
        """With only the differences between the arms, from which no event can be counted."""
        return replace(self, moments=self.moments.differences())


@dataclass(frozen=True, eq=False)
class FurtherSums(Record):
    outcomes: tuple[OutcomeSums, ...]  # for each of `Study.further`


@dataclass(frozen=True, eq=False)
class Question:
    """One effect that a site is to score. The arrays are (rows,), in the cohort's order."""

    plan: Outcome
    outcome: Cohort
    estimand: str
    within: Array  # the patients that it is about
    used: Array  # those of them whose outcomes are used
    complete: Array  # as in `UsedRows`
    propensity: Array | None = None  # (rows, arms), in place of the run's
    completeness: Array | None = None  # the chance of being `complete`, in place of the run's


class OutcomeScoreQuery(SummedQuery[ClearedOutcomes, FurtherSums]):
    name = "outcome_score"
    sends = (
        "For each further outcome that no site voted against: sums and summed products of the "
        "doubly robust scores, and how many patients are behind them. For a measurement, they are "
        "of differences between the arms. Its models are fitted at this site, and do not leave."
    )
    max_rounds = 1
    request = ClearedOutcomes
    reply = FurtherSums
    encoding = WIDE

    def label(self, request: ClearedOutcomes) -> bytes:
        # With the flags, so that a site that is told of fewer than the others adds only noise.
        scoring = request.claim.request.scoring
        return self.name.encode() + b"\0" + scoring.digest + request.flags.tobytes()

    def reply_shapes(self, study: Study, request: ClearedOutcomes) -> Shapes:
        places = range(len(study.further))
        return nested_shapes(**{f"outcomes#{at}": OutcomeSums.shapes(study) for at in places})

    def compute(self, rows: Rows, request: ClearedOutcomes) -> FurtherSums:
        study, scored = rows.study, request.claim.request
        found, sums = used_rows(rows, scored), []
        regressions = HomeRegressions(rows, scored.final)
        each = zip(study.further, rows.cohort.further, found.further, request.flags, strict=True)
        for plan, outcome, used, flags in each:
            if flags.any() or not used.any():
                sums.append(zeros(OutcomeSums, OutcomeSums.shapes(study)))
            else:
                site = scored.at_home(rows)[0]
                everybody = np.ones(rows.count, bool)
                asked = Question(plan, outcome, study.estimand, everybody, used, found.complete)
                # The vote has shown that no arm's risk rests on a few events.
                own = outcome_sums(site, regressions, asked)
                sums.append(own if plan.kind.is_risk else own.differences())
        return FurtherSums(tuple(sums))


def outcome_sums(site: ScoredSite, regressions: HomeRegressions, asked: Question) -> OutcomeSums:
    """One `site`'s, for what is `asked`, by its own `regressions`."""
    plan, outcome, within, used = asked.plan, asked.outcome, asked.within, asked.used
    rows, arm, complete = site.rows, outcome.treatment.astype(int), asked.complete & within
    values = np.where(used, outcome.outcome, np.nan)
    # An arm that lost nobody here needs no weights for it.
    lost = np.bincount(arm[complete & ~used], minlength=len(rows.arms)) > 0
    recorded = np.where(lost, regressions.risks(np.where(complete, used, np.nan)), 1)
    hazards, expected = None, np.zeros(recorded.shape)
    if plan.kind.is_timed:
        hazards = HomeHazards.of(regressions, outcome, used)
    else:
        expected = regressions.risks(values) if plan.kind.is_risk else regressions.means(values)

    def modelled(at: Array) -> Array:
        return hazards.modelled(at).risk[..., -1] if hazards else expected[at]

    imputed = None
    if site.completeness and not complete[within].all():
        imputed = Imputation(site.completeness, complete, lambda chunk: modelled(chunk.at))

    def scored(index: int) -> tuple[Nuisances, Array]:
        chunk = site.chunk(index)
        at, plain = chunk.at, replace(chunk.plain, offset=0.0)
        if asked.propensity is not None:
            plain = replace(plain, propensity=asked.propensity[at])
        completeness = chunk.adjusted.recorded / np.maximum(plain.recorded, 1e-300)
        if asked.completeness is not None:
            completeness = asked.completeness[at, None]
        patients = replace(
            plain, outcome=values[at], expected=expected[at], recorded=recorded[at] * completeness
        )
        if hazards:
            room = plain.largest_weight * plain.propensity * patients.recorded
            seen, risks = hazards.at_horizon(at, room[plain.in_arm])
            patients = replace(patients, outcome=np.where(used[at], seen, np.nan), expected=risks)
        return patients, completeness

    offsets = np.zeros(rows.count)
    if site.offsets is not None and regressions.has_all_covariates:
        residuals = residuals_of(rows, lambda index: scored(index)[0])
        offsets = code_offsets(rows, residuals, site.layout.roster.min_cell)

    def work(index: int) -> tuple[Array, ...]:
        at, (patients, completeness) = site.chunk(index).at, scored(index)
        scores = ESTIMANDS[asked.estimand].scores(replace(patients, offset=offsets[at, None]))
        if imputed:
            # Complete patients stand in for the others, in what their flagged covariates add.
            added = patients.expected - imputed(prepared(rows, site.layout, index))
            stands_for = complete[at, None] / np.maximum(completeness, CLIP) - 1
            scores = replace(scores, value=scores.value + scores.weight * stands_for * added)
        units = site.unit_sums(at, np.where(within[at, None], scores.columns, 0))
        counted = np.count_nonzero(site.unit_sums(at, patients.seen.astype(float)), axis=0)
        return units.sum(axis=0), triangle(units.T @ units), counted

    sums, products, units = rows.total(work)
    pairs = (used & np.isin(arm, [0, other]) for other in range(1, len(rows.arms)))
    events = np.ravel([np.sum(event_cells(plan, values[each]), axis=1) for each in pairs])
    return OutcomeSums(
        ScoreMoments(sums, products).centred(site.units),
        np.array(1.0),
        np.bincount(arm, within, len(rows.arms)),
        units,
        np.minimum(blurred(events, site.layout.roster.reporting_min_cell), LEAST_EVENTS),
    )


OUTCOME_SCORE = OutcomeScoreQuery()
