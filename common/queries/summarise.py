"""Summarise: the sums behind the average effects and their diagnostics."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.scores import (
    Expected,
    Propensity,
    Score,
    outcome_origin,
    row_scores,
)
from causalrff.common.models.heads import FULL, LOOSE_FOLDS, PLAIN_FOLDS, PROPENSITY_COLUMNS, Heads
from causalrff.common.models.likelihoods import treatment_loss
from causalrff.common.queries.base import Query
from causalrff.common.queries.rows import Chunk, Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape
from causalrff.common.study.plan import Study

_TAIL = np.array([0, 0.001, 0.002, 0.005, 0.01, 0.02])
# Twentieths, cut finer at the ends so that a rare treatment's chances do not all share a bin.
PROPENSITY_EDGES = np.concatenate([_TAIL, np.arange(1, 20) / 20, 1 - _TAIL[::-1]])


@dataclass(frozen=True, eq=False)
class SummariseRequest(Record):
    heads: Heads
    outcome: Array  # (LOOSE_FOLDS.stop, features): the full fit, plain folds and loose folds
    propensity: Array  # (PROPENSITY_COLUMNS, features), or (0, 0) in a trial


@dataclass(frozen=True, eq=False)
class Summary(Record):
    """Arms are control, treated. Weights are those of the plan's estimand."""

    products: Array  # (groups, scores, scores): everybody's, then each subgroup level's
    weights: Array  # (2, 2): each arm's summed weights, and summed squared weights
    weighted_inputs: Array  # (2, inputs)
    histogram: Array  # (2, bins), of the chance of treatment
    clipped: Array  # (), how many chances lay outside their bounds


def level_names(study: Study, covariate: str) -> tuple[str, ...]:
    """A categorical or binary covariate's labels, in the order of its codes."""
    return study.covariates[covariate].levels or ("no", "yes")


def group_count(study: Study) -> int:
    """Everybody; then for each subgroup, each of its levels and those who lack it."""
    return 1 + sum(len(level_names(study, name)) + 1 for name in study.subgroups)


class Summarise(Query[SummariseRequest, Summary]):
    name = "summarise"
    sends = (
        "Sums and summed cross-products of the treatment, the outcome, the doubly robust scores, "
        "their variances and the model's effect, over all rows and each subgroup. For each arm: "
        "summed weights, weighted sums of the covariates, and a histogram of the chance of "
        "treatment. Also how many of those chances were clipped."
    )
    max_rounds = 2
    request = SummariseRequest
    reply = Summary

    def check_request(self, study: Study, request: SummariseRequest) -> None:
        heads = request.heads
        heads.check(study)
        expect_shape("outcome", request.outcome, LOOSE_FOLDS.stop, heads.outcome.size)
        shape = (PROPENSITY_COLUMNS, heads.propensity.size) if heads.propensity else (0, 0)
        expect_shape("propensity", request.propensity, *shape)

    def reply_shapes(self, study: Study, request: SummariseRequest) -> Shapes:
        return {
            "products": (group_count(study), len(Score), len(Score)),
            "weights": (2, 2),
            "weighted_inputs": (2, request.heads.scaling.size),
            "histogram": (2, len(PROPENSITY_EDGES) - 1),
            "clipped": (),
        }

    def check_reply(self, study: Study, request: SummariseRequest, reply: Summary) -> None:
        super().check_reply(study, request, reply)
        squares = np.einsum("gii->gi", reply.products)
        for sums in (squares, reply.weights, reply.histogram, reply.clipped):
            expect(np.all(sums >= 0), "a count or a sum of squares is negative")

    def compute(self, rows: Rows, request: SummariseRequest) -> Summary:
        study, scaling = rows.study, request.heads.scaling
        origin = outcome_origin(study, scaling.outcome_mean)
        binary = study.outcome.type == "binary"

        def work(index: int) -> tuple[Array, ...]:
            chunk = rows.chunk(index)
            inputs = scaling.inputs(study, chunk.covariates)
            expected = _expected(rows, request, chunk, inputs, origin)
            propensity = _propensity(rows, request, chunk, inputs)
            outcome = chunk.outcome - origin
            scores = row_scores(chunk.treatment, outcome, chunk.fold, expected, propensity, binary)
            arms = np.array([chunk.treatment == 0, chunk.treatment == 1])
            weights = arms * propensity.weights(chunk.treatment, study.estimand)
            return (
                np.array([scores[group].T @ scores[group] for group in _groups(study, chunk)]),
                np.column_stack([weights.sum(axis=1), np.sum(weights**2, axis=1)]),
                weights @ inputs,
                np.array([np.histogram(propensity.chance[a], PROPENSITY_EDGES)[0] for a in arms]),
                np.sum(propensity.bounded(study.estimand) != propensity.chance),
            )

        return Summary(*rows.total(work))


def _expected(
    rows: Rows, request: SummariseRequest, chunk: Chunk, inputs: Array, origin: float
) -> Expected:
    heads, each = request.heads, np.arange(len(inputs))
    features = heads.outcome.features(inputs.astype(np.float32))
    scores = np.array(heads.outcome.arm_scores(features, request.outcome, rows.treated_share))
    # A known propensity leaves no bias for the loose folds to mend, and they are noisier.
    loose = PLAIN_FOLDS if heads.propensity is None else LOOSE_FOLDS
    columns: list[Array | int] = [FULL, PLAIN_FOLDS.start + chunk.fold, loose.start + chunk.fold]
    chosen = [scores[:, each, column] for column in columns]
    return Expected(*heads.outcome_loss(rows.study).mean(np.array(chosen, np.float64)) - origin)


def _propensity(rows: Rows, request: SummariseRequest, chunk: Chunk, inputs: Array) -> Propensity:
    head = request.heads.propensity
    # The coordinator uses no weight from a site with one arm, so any chance will do there.
    if head is None or not rows.has_both_arms:
        return Propensity(np.full(len(inputs), rows.study.treatment.probability or 0.5))
    scores = head.features(inputs.astype(np.float32)) @ request.propensity[PLAIN_FOLDS].T
    held_out = scores[np.arange(len(inputs)), chunk.fold].astype(np.float64)
    chance = treatment_loss(request.heads.scaling).mean(held_out)
    return Propensity.estimated(chance, rows.treated_share)


def _groups(study: Study, chunk: Chunk) -> list[Array]:
    groups = [np.ones(len(chunk.outcome), bool)]
    for name in study.subgroups:
        codes = chunk.covariates[:, list(study.covariates).index(name)]
        groups += [codes == code for code in range(len(level_names(study, name)))]
        groups.append(np.isnan(codes))
    return groups


SUMMARISE = Summarise()
