"""Pursue: sums that turn a trial direction towards one along which the outcome bends.

Random frequencies seldom point along such a direction once there are more than a few covariates.
By Stein's identity, the residuals' products with the Hermite polynomials of the inputs estimate
the outcome's mean second and third derivatives. A round is one step of power iteration on them.
"""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.nuisance import OUTCOME
from causalrff.common.queries.arm_budgets import arm_budgets
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.lending import budgets, lent_targets, models_of, prepared
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape
from causalrff.common.study.plan import Study

TRIALS = 4  # for each part and order
ROUNDS = 6


def may_pursue(basis: Basis) -> Array:
    """(sites,): those of a `basis` with three rows behind each sum of all the rounds together."""
    roster, inputs = basis.layout.roster, basis.standardiser.inputs
    sums = inputs * (2 * TRIALS * ROUNDS + 1)  # for each arm
    in_all = budgets(roster, roster.everybody, OUTCOME) >= roster.arms.shape[1] * sums
    return np.asarray(in_all & (arm_budgets(roster, roster.everybody).most >= sums))


def whitening(basis: Basis) -> Array:
    """(inputs, inputs): makes the `basis`'s inputs uncorrelated, with variances of at most one."""
    inputs = basis.standardiser.inputs
    variances, axes = np.linalg.eigh(basis.covariance[:inputs, :inputs])
    # A direction with hardly any variance is a few patients' departure from a rule.
    return np.asarray(axes / np.sqrt(np.maximum(variances, 0.05 / inputs)) @ axes.T)


@dataclass(frozen=True, eq=False)
class PursueRequest(Checked):
    basis: Basis
    trials: Array  # (arms, 2, TRIALS, inputs): whitened unit vectors, for orders two and three

    def check(self, site: Witness) -> None:
        expect_shape(
            "trials", self.trials, len(site.rows.arms), 2, TRIALS, self.basis.standardiser.inputs
        )
        expect(
            self.trials.size and np.all(np.sum(self.trials**2, axis=-1) < 1.01),
            "a trial is too long",
        )


@dataclass(frozen=True, eq=False)
class Bends(Record):
    pulls: Array  # like the trials: each one's next direction, times the strength of the bend
    slopes: Array  # (arms, inputs): each part's linear slopes, times its rows
    spread: Array  # (arms, 2): the summed squares of each part's contrast, and of its residuals


class PursueQuery(SummedQuery[PursueRequest, Bends]):
    name = "pursue"
    sends = (
        "In a study with many rows for each covariate: sums of what a straight line leaves of the "
        "outcome, times squares and cubes of the covariates."
    )
    max_rounds = ROUNDS
    request = PursueRequest
    reply = Bends

    def reply_shapes(self, study: Study, request: PursueRequest) -> Shapes:
        parts, *_, inputs = request.trials.shape
        return {"pulls": request.trials.shape, "slopes": (parts, inputs), "spread": (parts, 2)}

    def compute(self, rows: Rows, request: PursueRequest) -> Bends:
        basis, shapes = request.basis, self.reply_shapes(rows.study, request)
        if not may_pursue(basis)[rows.place]:
            return Bends(**{name: np.zeros(shape) for name, shape in shapes.items()})
        rows.enter(basis.layout.digest)
        inputs, residuals, slopes, spread = rows.latest(
            "pursue", basis.digest, lambda: _residuals(rows, basis)
        )
        pulls = np.empty(request.trials.shape)
        for part, (second, third) in enumerate(request.trials.astype(np.float32)):
            along, left = np.vstack([second, third]) @ inputs.T, residuals[part]
            pulled = (np.vstack([along[:TRIALS], along[TRIALS:] ** 2 - 1]) * left) @ inputs
            pulls[part, 0] = pulled[:TRIALS] - second * left.sum()
            pulls[part, 1] = pulled[TRIALS:] - 2 * third * (along[TRIALS:] @ left)[:, None]
        return Bends(pulls, slopes, spread)


def _residuals(rows: Rows, basis: Basis) -> tuple[Array, Array, Array, Array]:
    """The whitened inputs; what the site's own lines leave, times each contrast; and two sums."""
    layout, roster, white = basis.layout, basis.layout.roster, whitening(basis)
    lent = lent_targets(rows, layout, roster.everybody, basis.shared.clearance.few_events)[0]
    lent, pieces = basis.standardised(rows, models_of(rows, layout)[0], lent), []
    for index in range(min(rows.chunks, LENDING_CHUNKS)):
        chunk = prepared(rows, layout, index)
        used = ~np.isnan(lent[chunk.at])
        inputs = basis.standardiser(chunk.values[used])[:, : len(white)] @ white
        pieces.append((inputs.astype(np.float32), chunk.arm[used], lent[chunk.at][used]))
    inputs, arm, left = map(np.concatenate, zip(*pieces, strict=True))
    lines = np.zeros((len(rows.arms), 1 + len(white)))
    for value, line in enumerate(lines):
        affine = np.column_stack([np.ones(np.sum(arm == value)), inputs[arm == value]])
        line[:] = np.linalg.solve(
            affine.T @ affine + np.eye(len(line)), affine.T @ left[arm == value]
        )
        left[arm == value] -= affine @ line
    contrasts = np.equal.outer(range(len(lines)), arm) - roster.arm_shares[:, None]
    contrasts[0] = 1
    slopes = np.vstack([roster.arm_shares @ lines, lines[1:] - lines[0]])[:, 1:] * len(arm)
    spread = np.column_stack([np.sum(contrasts**2, axis=1), contrasts**2 @ left**2])
    return inputs, (contrasts * left).astype(np.float32), slopes, spread


PURSUE = PursueQuery()
