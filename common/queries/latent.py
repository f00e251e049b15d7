"""The latent model's operations: its gradient, and its average effect."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.latent.effects import Sampler, arm_outcomes
from causalrff.common.models.latent.elbo import row_terms
from causalrff.common.models.latent.network import REFITS, Network, Observed
from causalrff.common.queries.base import Query
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape
from causalrff.common.study.plan import Study

MAX_LATENT_ROUNDS = 700


@dataclass(frozen=True, eq=False)
class LatentRequest(Record):
    network: Network
    level: Array  # (), taken off this site's outcomes
    weights: Array  # (1, size) for the fit, or (REFITS, size) for the resampled fits
    round: Array  # (), which seeds the draws of z


@dataclass(frozen=True, eq=False)
class LatentGradients(Record):
    loss: Array  # (columns,), minus the evidence lower bound
    gradient: Array  # (columns, size)


@dataclass(frozen=True, eq=False)
class LatentAverageRequest(Record):
    network: Network
    level: Array  # ()
    weights: Array  # (1 + REFITS, size): the fit, and then the resampled fits


@dataclass(frozen=True, eq=False)
class LatentAverages(Record):
    effect: Array  # (1 + REFITS,): the mean over rows, under each column's row weights
    acceptance: Array  # (): the mean share of Metropolis proposals that were accepted


def observed(rows: Rows, request: LatentRequest | LatentAverageRequest, index: int) -> Observed:
    def make() -> Observed:
        chunk = rows.chunk(index)
        outcome, share = chunk.outcome - request.level, rows.treated_share
        return request.network.observe(
            rows.study, chunk.covariates, chunk.treatment, outcome, share
        )

    return rows.cached(index, make)


def _refit_weights(rows: Rows, index: int, count: int) -> Array:
    """(REFITS, rows): the Bayesian bootstrap's weights, which only the site knows."""
    return rows.cached(
        ("refits", index),
        lambda: rows.random("refits", index).standard_exponential((REFITS, count), np.float32),
    )


class LatentGradient(Query[LatentRequest, LatentGradients]):
    name = "latent_gradient"
    sends = (
        "The hidden-confounder model's loss summed over a batch of rows, and its gradient in the "
        "model's weights: for the fit, and for each resampled fit behind the intervals."
    )
    max_rounds = MAX_LATENT_ROUNDS
    request = LatentRequest
    reply = LatentGradients

    def check_request(self, study: Study, request: LatentRequest) -> None:
        request.network.check(study)
        expect_shape("level", request.level)
        shapes = [(columns, request.network.size) for columns in (1, REFITS)]
        expect(request.weights.shape in shapes, "the weights have the wrong shape")
        expect_shape("round", request.round)
        expect(0 <= request.round < MAX_LATENT_ROUNDS, "the round is out of range")

    def reply_shapes(self, study: Study, request: LatentRequest) -> Shapes:
        return {"loss": request.weights.shape[:1], "gradient": request.weights.shape}

    def compute(self, rows: Rows, request: LatentRequest) -> LatentGradients:
        network, number = request.network, int(request.round)
        rows.enter((network.digest, float(request.level)))
        # A chunk is a random sample, so one of them a round is an unbiased batch.
        index = number % rows.chunks
        batch = observed(rows, request, index)
        count = len(batch.targets)
        row_weights = np.ones((1, count), np.float32)
        if len(request.weights) == REFITS:
            row_weights = _refit_weights(rows, index, count)
        shape = (count, network.dimension)
        noise = rows.random("latent", number).standard_normal(shape, np.float32)
        totals = [
            row_terms(network, network.unpack(flat), batch, noise).total(each * rows.chunks)
            for flat, each in zip(request.weights.astype(np.float32), row_weights, strict=True)
        ]
        losses, gradients = zip(*totals, strict=True)
        return LatentGradients(np.array(losses, np.float64), np.array(gradients))


class LatentAverage(Query[LatentAverageRequest, LatentAverages]):
    name = "latent_average"
    sends = (
        "The hidden-confounder model's effect averaged over all rows, for the fit and each "
        "resampled fit, and the sampler's average acceptance rate."
    )
    max_rounds = 2
    request = LatentAverageRequest
    reply = LatentAverages

    def check_request(self, study: Study, request: LatentAverageRequest) -> None:
        request.network.check(study)
        expect_shape("level", request.level)
        expect_shape("weights", request.weights, 1 + REFITS, request.network.size)

    def reply_shapes(self, study: Study, request: LatentAverageRequest) -> Shapes:
        return {"effect": (1 + REFITS,), "acceptance": ()}

    def compute(self, rows: Rows, request: LatentAverageRequest) -> LatentAverages:
        study, network = rows.study, request.network
        rows.enter((network.digest, float(request.level)))

        def work(index: int) -> tuple[Array, Array, Array]:
            batch, effects, accepted = observed(rows, request, index), [], []
            for column, flat in enumerate(request.weights.astype(np.float32)):
                sampler = Sampler.of(study, network.dimension, refined=column == 0)
                outputs, moves = sampler.outputs(network, network.unpack(flat), batch)
                control, treated = arm_outcomes(study, network, outputs, rows.treated_share)
                effects.append(treated - control)
                accepted.append(moves.sum())
            count = len(batch.targets)
            row_weights = np.vstack([np.ones(count), _refit_weights(rows, index, count)])
            return np.sum(row_weights * effects, axis=1), row_weights.sum(axis=1), accepted[0]

        effect, weight, accepted = rows.total(work)
        return LatentAverages(effect / weight, accepted / rows.count)


LATENT_GRADIENT = LatentGradient()
LATENT_AVERAGE = LatentAverage()
