"""Gradient: a site's loss, and its gradient in the site's own weights."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.heads import OUTCOME_COLUMNS, PROPENSITY_COLUMNS, Heads
from causalrff.common.queries.base import Query
from causalrff.common.queries.designs import Design
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect
from causalrff.common.study.plan import Study

MAX_FIT_ROUNDS = 400


@dataclass(frozen=True, eq=False)
class GradientRequest(Record):
    """Weights are (columns, features), or (0, 0) for a head that has converged or is absent."""

    heads: Heads
    outcome: Array
    propensity: Array


@dataclass(frozen=True, eq=False)
class Gradients(Record):
    outcome_loss: Array  # (columns,)
    outcome: Array  # (columns, features)
    propensity_loss: Array
    propensity: Array


class Gradient(Query[GradientRequest, Gradients]):
    name = "gradient"
    sends = (
        "The model's loss summed over rows, and its gradient in the model's weights: for the "
        "whole fit, for each cross-fitting fold, and for each resampled fit behind the intervals."
    )
    max_rounds = MAX_FIT_ROUNDS
    request = GradientRequest
    reply = Gradients

    def check_request(self, study: Study, request: GradientRequest) -> None:
        heads = request.heads
        heads.check(study)
        outcome = [(0, 0), (OUTCOME_COLUMNS, heads.outcome.size)]
        propensity = [(0, 0)] + [(PROPENSITY_COLUMNS, head.size) for head in heads.each()[1:]]
        fits = request.outcome.shape in outcome and request.propensity.shape in propensity
        expect(fits, "the weights have the wrong shape")

    def reply_shapes(self, study: Study, request: GradientRequest) -> Shapes:
        return {
            "outcome_loss": request.outcome.shape[:1],
            "outcome": request.outcome.shape,
            "propensity_loss": request.propensity.shape[:1],
            "propensity": request.propensity.shape,
        }

    def compute(self, rows: Rows, request: GradientRequest) -> Gradients:
        found = []
        for index, weights in enumerate((request.outcome, request.propensity)):
            if weights.size and (index == 0 or rows.has_both_arms):
                loss, gradient = Design(rows, request.heads, index).loss_and_gradient(weights)
            else:
                loss, gradient = np.zeros(len(weights)), np.zeros(weights.shape)
            found += [loss, gradient.astype(np.float32)]
        return Gradients(*found)


GRADIENT = Gradient()
