"""Each row's contribution to the doubly robust scores' sums."""

import math
from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.estimands.censoring import CensoredRows
from causalrff.common.estimands.scores import CLIP, ESTIMANDS, Nuisances, RowScores, crude_scores
from causalrff.common.models.hazards import Hazards, capped
from causalrff.common.models.nuisance import CENSORING
from causalrff.common.privacy.budget import outcome_plan
from causalrff.common.privacy.exact import STEPS, UnitRows
from causalrff.common.queries.cell_counts import subgroup_classes
from causalrff.common.queries.noisy.base import BareRows, Contributions, NoisyQuery
from causalrff.common.queries.noisy.models import SiteModels
from causalrff.common.queries.scoring.score import SCORE
from causalrff.common.records import Array, Record, Shapes, expect_shape
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class NoisyScoreRequest(Record):
    """In `outcome_units`."""

    models: SiteModels
    centres: Array  # (arms,): a guess at each one's mean
    residual: Array  # (): how large a measurement's residual is expected to get
    reach: Array  # (): how far a difference between two arms' scores may be from the centres'
    spread: Array  # (): the same for the model's effects
    scales: Array  # (2, 2·arms, 2·arms), for the adjusted and the crude `RowScores.columns`
    hazards: Array  # (causes, arms, intervals): the life table's


@dataclass(frozen=True, eq=False)
class NoisyScores(Record):
    """Sums of the plan's estimand's scaled columns, and of their products."""

    adjusted: Array  # (2·arms,)
    adjusted_products: Array  # (2·arms, 2·arms)
    crude: Array
    crude_products: Array
    subgroups: Array  # (classes, 2·arms), over the root of the number of their covariates
    subgroups_products: Array
    model: Array  # (other arms,): the model's effects less the centres', over the spread
    trimmed: Array  # (2,): the weight that the cap took, and the signs of clipped scores, over √2
    steps: Array  # (arms, causes × intervals): how much each risk rises in each, over the reach


class NoisyScore(NoisyQuery[NoisyScoreRequest, NoisyScores]):
    """Weights are capped, so that a score seldom needs clipping.

    Clipping a score is biased even when the outcome's model is right. Capping its weight is not.
    """

    plain, request, reply, max_rounds = SCORE, NoisyScoreRequest, NoisyScores, 1
    sends = (
        "Sums and products of the doubly robust scores: overall, by subgroup and at any times. "
        "Also those of each arm's outcome, the sum of the model's effect, and how much was clipped."
    )
    # In order of use: the answer, what else is estimated, its error, and what is only shown.
    weights = {"adjusted": 36, "subgroups": 8, "steps": 8, "adjusted_products": 2, "crude": 2}
    weights |= {"subgroups_products": 1, "crude_products": 0.5, "model": 0.5, "trimmed": 1}

    def reply_shapes(self, study: Study, request: NoisyScoreRequest) -> Shapes:
        plan, arms = outcome_plan(study, self.outcome), len(study.arms)
        # Only the plan's own outcome has curves.
        causes = (1 + bool(plan.outcome.competing)) * (plan.outcome.kind.is_timed > self.outcome)
        sums: Shapes = {"adjusted": (2 * arms,), "crude": (2 * arms,)}
        sums["subgroups"] = len(subgroup_classes(plan)), 2 * arms
        products = {f"{name}_products": (*shape, 2 * arms) for name, shape in sums.items()}
        steps = arms, causes * request.models.ends.size
        return {**sums, **products, "model": (arms - 1,), "trimmed": (2,), "steps": steps}

    def contributions(
        self, study: Study, patients: BareRows, request: NoisyScoreRequest
    ) -> Contributions:
        models, estimand, arms = request.models, ESTIMANDS[study.estimand], len(study.arms)
        expect_shape("centres", request.centres, arms)
        for name in ("residual", "reach", "spread"):
            expect_shape(name, getattr(request, name))
        expect_shape("scales", request.scales, 2, 2 * arms, 2 * arms)
        expect_shape("hazards", request.hazards, *models.levels.shape)
        found: Contributions = {}
        means = models.means(study, models.columns.of(patients))
        plain = models.nuisances(study, means, patients)
        room = request.reach - np.ptp(plain.expected - request.centres, axis=1, keepdims=True)
        largest = np.clip(room / largest_residual(study, plain, request.residual), 0, 1 / CLIP)
        scored = replace(plain, largest_weight=largest)
        if study.outcome.kind.is_timed:
            by_time, crude = _by_time(request, means, patients, scored)
            scored, plain = by_time[len(models.ends) - 1], replace(plain, outcome=crude)
            if size := self.reply_shapes(study, request)["steps"][1]:
                risks = np.stack([estimand.scores(each).value for each in by_time[:size]], axis=2)
                steps = np.diff(risks.reshape(len(risks), -1, len(models.ends)), prepend=0)
                found["steps"] = (steps.reshape(len(risks), -1) / request.reach,)

        scores, chances = estimand.scores(scored), scored.propensity * scored.recorded
        modelled = scores.weight * (scored.expected - request.centres) / request.spread
        kept = np.mean(estimand.inverse_weights(scored, chances)[0] * chances, axis=1)
        effects = np.diff(scores.value - scores.weight * request.centres)[:, 0]
        trimmed = np.column_stack([estimand.tilt(scored) - kept, np.trunc(effects / request.reach)])
        adjusted = _scaled(scores, request.scales[0])
        crude = _scaled(crude_scores(plain), request.scales[1])
        if classes := subgroup_classes(study):
            columns = ((patients.covariates[:, at], level) for at, level in classes)
            members = np.transpose([np.isnan(c) if np.isnan(k) else c == k for c, k in columns])
            products = (adjusted[:, :, None] * adjusted[:, None]).reshape(len(adjusted), -1)
            found |= {"subgroups": (members, adjusted), "subgroups_products": (members, products)}
        return found | {
            "adjusted": (adjusted,),
            "adjusted_products": (adjusted, adjusted),
            "crude": (crude,),
            "crude_products": (crude, crude),
            "model": (modelled[:, 1:] - modelled[:, :1],),
            "trimmed": (np.clip(trimmed, -1, 1) / math.sqrt(2),),
        }


def largest_residual(study: Study, patients: Nuisances, measured: Array) -> Array:
    """(rows, arms): for the `patients`' risks in a `study`, or as given for what is `measured`."""
    if study.outcome.kind.is_risk:
        return np.asarray(np.maximum(patients.expected, 1 - patients.expected))
    return np.full(patients.expected.shape, measured)


def _scaled(scores: RowScores, scale: Array) -> Array:
    """Clipped to a length of 1. No matrix product is used, since it may round by a row's place."""
    terms = list(map(np.outer, scores.columns.T, scale))
    return np.asarray(UnitRows.of(np.sum(terms, axis=0)).steps / STEPS)


def _by_time(
    request: NoisyScoreRequest, means: dict[str, Array], patients: BareRows, scored: Nuisances
) -> tuple[list[Nuisances], Array]:
    """The `scored` rows for the event at each end, then for a competing one; and a crude Y*."""
    models, arm, own, (time, ending) = request.models, scored.arm, scored.in_arm, patients.follow_up

    def followed(event: Array, competing: Array, censoring: Array, most: Array) -> CensoredRows:
        bounded = capped(censoring, models.ends, np.log(np.maximum(most, 1)))
        hazards, ones = Hazards.of(models.ends, event, competing), np.ones(len(models.ends))
        return CensoredRows(hazards, bounded, ones, time, ending == EVENT, ending == COMPETING)

    hazards, lost = models.hazards(means), np.where(np.isnan(patients.outcome), np.nan, 0)
    leaving = means[CENSORING][own, None] * models.levels[CENSORED, arm]
    room = (scored.largest_weight * scored.propensity * scored.recorded)[own, None]
    seen = followed(hazards.event[own], hazards.competing[own], leaving, room)
    table = request.hazards[:, arm]
    crude = followed(table[EVENT], table[COMPETING], table[CENSORED], np.array(1 / CLIP))
    modelled = np.concatenate([hazards.risk[..., 1:], hazards.swapped().risk[..., 1:]], axis=2)
    risks = np.hstack([seen.risks(), seen.swapped().risks()]).T + lost
    by_time = [replace(scored, outcome=y, expected=modelled[..., t]) for t, y in enumerate(risks)]
    return by_time, crude.risks()[:, -1] + lost
