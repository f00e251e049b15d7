"""Refine: the gradient in a few frequencies, by which large studies find nonlinear terms."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.scaling import Scaling
from causalrff.common.kernels.spectra import phase_slopes, waves
from causalrff.common.models.heads import LEARNED_FREQUENCIES
from causalrff.common.models.likelihoods import Loss, outcome_loss
from causalrff.common.queries.base import Query
from causalrff.common.queries.rows import CHUNK_ROWS, Rows
from causalrff.common.records import Array, Record, Shapes, expect_shape
from causalrff.common.study.plan import Study

MAX_REFINE_ROUNDS = 120
REFINING_CHUNKS = 64
REFINING_ROWS = REFINING_CHUNKS * CHUNK_ROWS


@dataclass(frozen=True, eq=False)
class RefineRequest(Record):
    """A small outcome head. The first axis of each array is (baseline, effect)."""

    scaling: Scaling
    linear: Array  # (2, 1 + inputs), the intercept first
    frequencies: Array  # (2, inputs, LEARNED_FREQUENCIES)
    amplitudes: Array  # (2, 2·LEARNED_FREQUENCIES), of the cosines and then the sines


@dataclass(frozen=True, eq=False)
class Refinement(Record):
    """The loss and gradients leave out the first fold, which judges the result."""

    loss: Array  # ()
    linear: Array
    frequencies: Array
    amplitudes: Array
    gain: Array  # (2,): how far each part's waves lower the first fold's loss


class Refine(Query[RefineRequest, Refinement]):
    name = "refine"
    sends = (
        f"In large studies only: the loss of a small model summed over up to {REFINING_ROWS:,} "
        "rows, its gradient in that model's frequencies and weights, and its gain on held-out rows."
    )
    max_rounds = MAX_REFINE_ROUNDS
    request = RefineRequest
    reply = Refinement

    def check_request(self, study: Study, request: RefineRequest) -> None:
        request.scaling.check(study)
        inputs = request.scaling.size
        expect_shape("linear", request.linear, 2, 1 + inputs)
        expect_shape("frequencies", request.frequencies, 2, inputs, LEARNED_FREQUENCIES)
        expect_shape("amplitudes", request.amplitudes, 2, 2 * LEARNED_FREQUENCIES)

    def reply_shapes(self, study: Study, request: RefineRequest) -> Shapes:
        gradients = {name: array.shape for name, array in request.own_arrays().items()}
        return {"loss": (), "gain": (2,), **gradients}

    def compute(self, rows: Rows, request: RefineRequest) -> Refinement:
        rows.enter((self.name, request.scaling.digest))
        loss = outcome_loss(rows.study, request.scaling)

        def prepare(index: int) -> Array:
            chunk = rows.chunk(index)
            inputs = request.scaling.inputs(rows.study, chunk.covariates)
            contrast = chunk.treatment - rows.treated_share
            columns = [loss.targets(chunk.outcome), chunk.fold > 0, contrast, inputs]
            return np.column_stack(columns).astype(np.float32)

        def work(index: int) -> tuple[Array, ...]:
            return wave_gradients(loss, request, rows.cached(index, lambda: prepare(index)))

        return Refinement(*rows.total(work, REFINING_CHUNKS))


def wave_gradients(loss: Loss, model: RefineRequest, table: Array) -> tuple[Array, ...]:
    """The fields of `Refinement`, from rows of target, whether it trains, contrast and inputs."""
    targets, trains, inputs = table[:, 0], table[:, 1], table[:, 3:]
    linear, frequencies, amplitudes = (a.astype(table.dtype) for a in model.own_arrays().values())
    arms = np.stack([np.ones_like(targets), table[:, 2]])
    values = waves(inputs, frequencies)
    bends = arms * (values @ amplitudes[:, :, None])[:, :, 0]
    scores = np.sum(arms * (linear[:, :1] + linear[:, 1:] @ inputs.T) + bends, axis=0)
    losses, slopes = loss(scores, targets)
    slopes = arms * (slopes * trains)
    by_phase = phase_slopes(values, amplitudes[:, None, :]) * slopes[:, :, None]
    return (
        np.asarray(np.sum(losses * trains, dtype=np.float64)),
        np.column_stack([slopes.sum(axis=1), slopes @ inputs]),
        inputs.T @ by_phase,
        (slopes[:, None, :] @ values)[:, 0],
        (loss(scores - bends, targets)[0] - losses) @ (1 - trains),
    )


REFINE = Refine()
