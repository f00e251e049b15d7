"""Fit both heads, with all their folds and draws, in the same gradient rounds."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.heads import (
    DRAW_COLUMNS,
    FULL,
    LOOSE_FOLDS,
    OUTCOME_COLUMNS,
    PROPENSITY_COLUMNS,
)
from causalrff.common.models.transfer import mixing_matrix
from causalrff.common.queries.gradient import GRADIENT, MAX_FIT_ROUNDS, GradientRequest
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.descent import Descent
from causalrff.server.pipeline.factors import Group, Transfer, factorise, feature_groups
from causalrff.server.pipeline.probe import Prior
from causalrff.server.pipeline.session import Session

LOOSENING = 100.0
# The gradient's root mean square, in posterior standard deviations, at which a column stops.
TOLERANCE = 0.001
ROUGH_TOLERANCE = 0.01  # for folds and draws, whose own noise is far larger


@dataclass(frozen=True, eq=False)
class Fit(Record):
    outcome: Array  # (sites, OUTCOME_COLUMNS, features)
    propensity: Array  # (sites, PROPENSITY_COLUMNS, features), or (sites, 0, 0) in a trial
    trace: Array  # (rounds,): the furthest column's distance from its minimum, in tolerances

    @property
    def converged(self) -> bool:
        return bool(self.trace[-1] <= 1)


class HeadObjective:
    """Σ_s loss_s(β_s) + ½‖θ − centre‖² for each column, where β = √c·Λθ feature by feature.

    Its variables are θ whitened by the Hessian that the probes' curvature suggests.
    """

    def __init__(
        self, groups: list[Group], transfer: Transfer, columns: int, random: np.random.Generator
    ) -> None:
        self._shape = (columns, *transfer.curvature.shape)
        self._mixing: list[tuple[slice, Array]] = []
        root_spread = np.empty((columns, 1, self._shape[2]), np.float32)
        self._whiten = np.empty(self._shape, np.float32)
        for group, spread in zip(groups, transfer.spreads, strict=True):
            spreads = np.full((columns, 1, 1), spread)
            spreads[LOOSE_FOLDS] *= LOOSENING if group.in_baseline else 1
            mixing = mixing_matrix(transfer.factors[group.table])
            totals, shares = factorise(transfer.curvature[:, group.span])
            values, axes = np.linalg.eigh((mixing.T * totals) @ mixing)
            # Turning θ to these axes leaves its prior as it was.
            self._mixing.append((group.span, (mixing @ axes).astype(np.float32)))
            curvature = spreads * np.outer(np.maximum(values, 0), shares)
            self._whiten[:, :, group.span] = 1 / np.sqrt(1 + curvature)
            root_spread[:, :, group.span] = np.sqrt(spreads)
        self._scale = self._whiten * root_spread
        self._centre = np.zeros(self._shape, np.float32)
        draws = self._centre[DRAW_COLUMNS]
        draws[:] = random.standard_normal(draws.shape, np.float32)

    def descent(self) -> Descent:
        start = (self._centre * self._whiten).reshape(self._shape[0], -1)
        tolerance = np.full(len(start), ROUGH_TOLERANCE)
        tolerance[FULL] = TOLERANCE
        return Descent(start, tolerance * np.sqrt(start.shape[1]))

    def weights(self, point: Array) -> Array:
        """(sites, columns, features)"""
        weights = point.reshape(self._shape) * self._scale
        for span, mixing in self._mixing:
            weights[:, :, span] = mixing @ weights[:, :, span]
        return np.ascontiguousarray(weights.swapaxes(0, 1))

    def total(self, point: Array, losses: list[Array], slopes: list[Array]) -> tuple[Array, Array]:
        """Each column's objective and gradient, from every site's loss and its gradient in β."""
        gradient = np.stack(slopes, axis=1, dtype=np.float32)
        for span, mixing in self._mixing:
            gradient[:, :, span] = mixing.T @ gradient[:, :, span]
        gradient *= self._scale
        offset = point.reshape(self._shape) * self._whiten - self._centre
        gradient += offset * self._whiten
        penalty = 0.5 * np.einsum("csf,csf->cs", offset, offset).sum(axis=1, dtype=np.float64)
        return np.sum(losses, axis=0) + penalty, gradient.reshape(point.shape)


def fit(session: Session, prior: Prior) -> Fit:
    random, drawn = session.random("draws"), session.study.model.frequencies
    objectives = [
        HeadObjective(feature_groups(head, drawn), transfer, columns, random)
        for head, transfer, columns in zip(
            prior.heads.each(), prior.each(), (OUTCOME_COLUMNS, PROPENSITY_COLUMNS), strict=False
        )
    ]
    descents = [objective.descent() for objective in objectives]
    nothing = np.zeros((len(session.sites), 0, 0), np.float32)
    trace: list[float] = []
    while len(trace) < MAX_FIT_ROUNDS:
        active = [head for head, descent in enumerate(descents) if not descent.converged]
        if not active:
            break
        weights = [nothing, nothing]
        for head in active:
            weights[head] = objectives[head].weights(descents[head].trial)
        requests = {
            site: GradientRequest(prior.heads, outcome, propensity)
            for site, outcome, propensity in zip(session.sites, *weights, strict=True)
        }
        replies = session.ask(GRADIENT, requests)
        for head in active:
            losses = [r.propensity_loss if head else r.outcome_loss for r in replies]
            slopes = [r.propensity if head else r.outcome for r in replies]
            descents[head].tell(*objectives[head].total(descents[head].trial, losses, slopes))
        trace.append(max(descent.distance.max() for descent in descents))
    found = [o.weights(descent.point) for o, descent in zip(objectives, descents, strict=True)]
    return Fit(found[0], found[1] if found[1:] else nothing, np.array(trace))
