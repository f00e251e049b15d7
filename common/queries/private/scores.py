"""Score: the clipped doubly robust sums behind a private run's average effects."""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.privacy.exact import UnitRows
from causalrff.common.queries.private.census import arms
from causalrff.common.queries.private.features import PrivateModel
from causalrff.common.queries.private.release import Release
from causalrff.common.queries.rows import Chunk, Rows
from causalrff.common.records import Array, Arrays, Record, Shapes, expect_shape
from causalrff.common.study.plan import Study

# The parts of a row's unit length: for its score, the score's square and its count in a subgroup,
SUBGROUP_PARTS = np.array([0.88, 0.3, 0.36])
# and for the products effect², effect·control and control².
PRODUCT_PARTS = np.array([0.9, 0.3, 0.3])


def subgroup_levels(study: Study) -> list[tuple[str, int]]:
    """Each subgroup's covariate and the index of its level."""
    sizes = {name: len(study.covariates[name].levels) or 2 for name in study.subgroups}
    return [(name, level) for name, size in sizes.items() for level in range(size)]


@dataclass(frozen=True, eq=False)
class Ranges(Record):
    """Each is (2,): a centre that is taken from a row's value, and a reach that divides it."""

    effect: Array
    control: Array
    model: Array
    outcome: Array
    residual: Array  # (): how large a continuous outcome's residual is expected to get


@dataclass(frozen=True, eq=False)
class PrivateScoreRequest(PrivateModel):
    ranges: Ranges


@dataclass(frozen=True, eq=False)
class ScoreSums(Record):
    """Over the patients of the plan's estimand, each value placed in its range."""

    effect: Array  # ()
    control: Array  # (): the score for the mean outcome without treatment
    products: Array  # (3,)
    model: Array  # (): the model's own effect
    crude: Array  # (2,): the outcome, by arm
    trimmed: Array  # (2,): the weight that the cap took away, and signs of clipped scores; over √2
    subgroups: Array  # (subgroups, 3), over √(the plan's subgroup covariates)


class Score(Release[PrivateScoreRequest, ScoreSums]):
    """Inverse-probability weights are capped, so that a score seldom needs clipping.

    Clipping a score is biased even when the outcome's model is right. Capping its weight is not.
    """

    name = "score"
    sends = (
        "Sums and products of the doubly robust scores, overall and by subgroup; the sums of the "
        "model's effect and of each arm's outcome; and how much was clipped."
    )
    max_rounds = 1
    request = PrivateScoreRequest
    reply = ScoreSums

    def check_request(self, study: Study, request: PrivateScoreRequest) -> None:
        request.check(study)
        for name, array in request.ranges.arrays().items():
            expect_shape(name, array, *([] if name == "residual" else [2]))

    def reply_shapes(self, study: Study, request: PrivateScoreRequest) -> Shapes:
        return {
            **dict.fromkeys(("effect", "control", "model"), ()),
            **dict.fromkeys(("crude", "trimmed"), (2,)),
            "products": (3,),
            "subgroups": (len(subgroup_levels(study)), 3),
        }

    def totals(self, rows: Rows, chunk: Chunk, request: PrivateScoreRequest) -> Arrays:
        study, ranges = rows.study, request.ranges
        features = request.basis.features(study, chunk.covariates)
        means = request.outcomes(study, features, np.array([[0.0], [1.0]]))
        chance = np.clip(request.chances(study, features), 1e-6, 1 - 1e-6)
        chances, arm = np.stack([1 - chance, chance]), arms(chunk.treatment).T
        on_treated = study.estimand == "att"
        counted, target = (arm[1], chance) if on_treated else (np.ones(len(chance)), 1.0)

        modelled = means[1] - means[0]
        room = np.maximum(ranges.effect[1] - np.abs(modelled - ranges.effect[0]), 0)
        largest = (
            np.maximum(means, 1 - means) if study.outcome.type == "binary" else ranges.residual
        )
        weights = np.minimum(target / chances, room / largest)
        lost = target - weights * chances
        corrections = arm * weights * (chunk.outcome - means)

        def place(values: Array, correction: Array | float, span: Array) -> Array:
            return np.asarray((counted * (values - span[0]) + correction) / span[1])

        unclipped = place(modelled, corrections[1] - corrections[0], ranges.effect)
        effect = np.clip(unclipped, -1, 1)
        control = np.clip(place(means[0], corrections[0], ranges.control), -1, 1)
        products = np.column_stack([effect**2, effect * control, control**2])
        outcome = (chunk.outcome - ranges.outcome[0]) / ranges.outcome[1]
        trimmed = np.column_stack(
            [lost[0] + lost[1], np.sign(unclipped) * (abs(unclipped) > 1.001)]
        )
        totals = {
            "effect": UnitRows.of(effect).total(),
            "control": UnitRows.of(control).total(),
            "products": UnitRows.of(products * PRODUCT_PARTS).total(),
            "model": UnitRows.of(place(modelled, 0.0, ranges.model)).total(),
            "crude": UnitRows.of(arm.T).total(UnitRows.of(outcome)),
            "trimmed": UnitRows.of(trimmed / math.sqrt(2)).total(),
        }
        if study.subgroups:
            terms = np.column_stack([effect, effect**2, counted]) * SUBGROUP_PARTS
            totals["subgroups"] = UnitRows.of(terms).total(_members(study, chunk))
        return totals


def _members(study: Study, chunk: Chunk) -> UnitRows:
    position = {name: index for index, name in enumerate(study.covariates)}
    inside = [chunk.covariates[:, position[name]] == at for name, at in subgroup_levels(study)]
    return UnitRows.of(np.column_stack(inside) / math.sqrt(len(study.subgroups)))


SCORE = Score()
