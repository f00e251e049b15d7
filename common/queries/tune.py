"""Tune: the gradient of a site's evidence in the kernels' parameters."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.evidence import VARIANCES, minus_log_evidence
from causalrff.common.kernels.scaling import Scaling
from causalrff.common.kernels.spectra import KERNELS
from causalrff.common.models.heads import head_count
from causalrff.common.models.likelihoods import outcome_loss, treatment_loss
from causalrff.common.queries.base import Query
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape
from causalrff.common.study.plan import Study

TUNING_ROWS = 1024
# The propensity's kernel has half the parts, and its cost falls with the square of the block.
BLOCK_ROWS = (256, 96)


@dataclass(frozen=True, eq=False)
class TuneRequest(Record):
    scaling: Scaling
    parameters: Array  # (heads, VARIANCES + inputs)


@dataclass(frozen=True, eq=False)
class Evidence(Record):
    loss: Array  # (heads,), minus the log evidence
    gradient: Array  # (heads, VARIANCES + inputs)


class Tune(Query[TuneRequest, Evidence]):
    name = "tune"
    sends = (
        f"How well a proposed kernel explains up to {TUNING_ROWS:,} rows taken at random: one "
        "number for each head, and its gradient in the kernel's parameters."
    )
    max_rounds = 100
    request = TuneRequest
    reply = Evidence

    def check_request(self, study: Study, request: TuneRequest) -> None:
        request.scaling.check(study)
        size = VARIANCES + request.scaling.size
        expect_shape("parameters", request.parameters, head_count(study), size)
        expect(np.all(np.abs(request.parameters) <= 10), "the parameters are out of range")

    def reply_shapes(self, study: Study, request: TuneRequest) -> Shapes:
        return {"loss": (head_count(study),), "gradient": request.parameters.shape}

    def compute(self, rows: Rows, request: TuneRequest) -> Evidence:
        rows.enter((self.name, request.scaling.digest))
        sample = rows.cached("sample", lambda: _sample(rows, request.scaling), always=True)
        inputs, contrast, targets = sample[:, 3:], sample[:, 2], sample[:, :2].T
        kernel = KERNELS[rows.study.model.kernel]
        loss, gradient = np.zeros(len(request.parameters)), np.zeros(request.parameters.shape)
        for head, parameters in enumerate(request.parameters[: 1 + rows.has_both_arms]):
            arms = contrast if head == 0 else np.zeros_like(contrast)
            for at in np.array_split(np.arange(len(sample)), -(-len(sample) // BLOCK_ROWS[head])):
                value, slope = minus_log_evidence(
                    kernel, parameters, inputs[at], arms[at], targets[head, at]
                )
                loss[head] += value
                gradient[head] += slope
        return Evidence(loss, gradient)


def _sample(rows: Rows, scaling: Scaling) -> Array:
    """Standardised outcome, standardised treatment, contrast and inputs, side by side."""
    chunk = rows.chunk(0)
    return np.column_stack(
        [
            outcome_loss(rows.study, scaling).standardise(chunk.outcome),
            treatment_loss(scaling).standardise(chunk.treatment),
            chunk.treatment - rows.treated_share,
            scaling.inputs(rows.study, chunk.covariates),
        ]
    )[:TUNING_ROWS].copy()


TUNE = Tune()
