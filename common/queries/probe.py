"""Probe: what a site's rows alone say about each weight, from which transfer is learned."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.evidence import inverse_and_log_det
from causalrff.common.models.heads import Heads
from causalrff.common.queries.base import Query
from causalrff.common.queries.designs import Design
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class ProbeRequest(Record):
    heads: Heads


@dataclass(frozen=True, eq=False)
class LocalPosterior(Record):
    """For each feature: the outcome head's, and then the propensity head's."""

    mean: Array  # μ = VΨᵀy / noise
    variance: Array  # the diagonal of V = (I + ΨᵀΨ / noise)⁻¹
    curvature: Array  # the diagonal of the loss's Hessian at zero


class Probe(Query[ProbeRequest, LocalPosterior]):
    name = "probe"
    sends = (
        "For each feature, three numbers over all rows: the weight that this site would give it "
        "alone, that weight's variance, and the loss's curvature. They show which sites are alike."
    )
    max_rounds = 2
    request = ProbeRequest
    reply = LocalPosterior

    def check_request(self, study: Study, request: ProbeRequest) -> None:
        request.heads.check(study)

    def reply_shapes(self, study: Study, request: ProbeRequest) -> Shapes:
        size = sum(head.size for head in request.heads.each())
        return dict.fromkeys(("mean", "variance", "curvature"), (size,))

    def check_reply(self, study: Study, request: ProbeRequest, reply: LocalPosterior) -> None:
        super().check_reply(study, request, reply)
        expect(np.all(reply.variance > 0) and np.all(reply.curvature >= 0), "a spread is negative")

    def compute(self, rows: Rows, request: ProbeRequest) -> LocalPosterior:
        found = []
        for index, head in enumerate(request.heads.each()):
            if index and not rows.has_both_arms:
                found.append(np.repeat([[0.0], [1.0], [0.0]], head.size, axis=1))
            else:
                found.append(_posterior(Design(rows, request.heads, index)))
        return LocalPosterior(*np.hstack(found))


def _posterior(design: Design) -> Array:
    noise, size = float(design.head.noise), design.head.size
    if design.rows.count < size and design.rows.chunks == 1:
        # Woodbury's identity inverts only a rows × rows matrix, which keeps small sites cheap.
        features, targets = design.standardised(0)
        inverse, _ = inverse_and_log_det(features @ features.T + noise * np.eye(len(targets)))
        solved = inverse @ features
        mean = targets @ solved
        variance = np.maximum(1 - np.sum(features * solved, axis=0), 1e-12)
        squares = np.sum(features**2, axis=0)
    else:
        gram, moments = design.normal_equations()
        covariance, _ = inverse_and_log_det(np.eye(size) + gram / noise)
        mean, variance, squares = covariance @ moments / noise, np.diag(covariance), np.diag(gram)
    return np.array([mean, variance, design.loss.curvature * squares])


PROBE = Probe()
