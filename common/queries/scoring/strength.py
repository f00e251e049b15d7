"""Strength: how much of the outcome, and of the weights, each benchmark covariate alone explains.

Blanking a covariate changes a model's predictions. The other covariates and the arm would make up
for part of that change, were the model fitted again. What they leave is the covariate's own.
"""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.estimands.scores import ESTIMANDS, Nuisances
from causalrff.common.kernels.inputs import MISSING
from causalrff.common.models.nuisance import OUTCOME, PROPENSITY
from causalrff.common.models.regression import UNSHRUNK, regress
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.home_model import HomeModel
from causalrff.common.queries.lending import prepared
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.records import Array, Record, Shapes, zeros
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class StrengthSums(Record):
    """Each is a site's mean square, times its rows. Outcomes are in scored units."""

    residuals: Array  # (): of the outcome about its held-out prediction
    weights: Array  # (): of each patient's weight in their own arm
    of_outcome: Array  # (benchmarks,): what each alone explains of the predicted outcome
    of_weights: Array  # (benchmarks,): and of those weights


def is_shared(request: ScoreRequest, covariate: int) -> bool:
    """Whether the fit in a `request` has a value of this `covariate` that is not rare."""
    inputs = request.scoring.basis.layout.inputs
    shared = (request.final.group.own == 0) & (inputs.code != MISSING)
    return bool(shared[inputs.covariate == covariate].any())


class StrengthQuery(SummedQuery[ScoreRequest, StrengthSums]):
    name = "strength"
    sends = (
        "Summed squares of the outcome's residuals and of the weights, and for each benchmark "
        "covariate, of its own part in the predicted outcome and in the weights. Rare levels are "
        "left out. Nothing, if the total has few events."
    )
    max_rounds = 1
    request = ScoreRequest
    reply = StrengthSums
    encoding = WIDE

    def label(self, request: ScoreRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        return self.name.encode() + b"\0" + request.scoring.digest

    def reply_shapes(self, study: Study, request: ScoreRequest) -> Shapes:
        each = (len(study.benchmarks),)
        return {"residuals": (), "weights": (), "of_outcome": each, "of_weights": each}

    def compute(self, rows: Rows, request: ScoreRequest) -> StrengthSums:
        study, roles = rows.study, request.scoring.roles
        if roles.total_guarded or not roles.compared[rows.place]:
            return zeros(StrengthSums, self.reply_shapes(study, request))
        # One chunk is sample enough for a mean square.
        patients = request.at_home(rows)[0].chunk(0).plain
        known = _predicted(rows, request, patients, np.zeros(len(study.covariates), bool))
        gains = np.zeros((2, len(study.benchmarks)))
        for at, covariate in enumerate(map(list(study.covariates).index, study.benchmarks)):
            if is_shared(request, covariate):
                flags = np.arange(len(study.covariates)) == covariate
                changes = known - _predicted(rows, request, patients, flags)
                gains[:, at] = [_own_part(rows, request, each, covariate) for each in changes]
        residuals = (patients.outcome[:, None] - patients.expected)[patients.seen]
        squares = np.sum(residuals**2) / max(len(residuals), 1), np.mean(known[1] ** 2)
        return StrengthSums(*(np.asarray(rows.count * each) for each in (*squares, *gains)))


def _predicted(rows: Rows, request: ScoreRequest, patients: Nuisances, blank: Array) -> Array:
    """(2, rows): the `patients`' outcomes and weights in their own arms, without those `blank`."""
    models, covariates = request.final.at_home(rows), np.where(blank, np.nan, patients.covariates)

    def mean(model: HomeModel) -> Array:
        # A site's own columns are the rare ones, whose few patients would make up the whole sum.
        design, weights = model.design, model.mean.copy()
        weights[design.shareable :] = 0
        return model.likelihood.mean(design.predictions(design.columns(covariates, blank), weights))

    treated = mean(models[PROPENSITY])[:, 0]
    moved = replace(patients, propensity=np.column_stack([1 - treated, treated]))
    weights, _ = ESTIMANDS[rows.study.estimand].inverse_weights(moved, moved.propensity)
    outcomes = mean(models[OUTCOME]) / outcome_units(request.scoring.basis.layout)[1]
    return np.array([outcomes[patients.in_arm], weights[patients.in_arm]])


def _own_part(rows: Rows, request: ScoreRequest, changes: Array, covariate: int) -> float:
    """The mean square that the other covariates leave of the first chunk's `changes`, by arm."""
    inputs, chunk = (
        request.scoring.basis.layout.inputs,
        prepared(rows, request.scoring.basis.layout, 0),
    )
    kept = (inputs.covariate != covariate) & (request.final.group.own == 0)
    columns = np.column_stack([np.ones(len(changes)), chunk.values[:, kept[inputs.owner]]])
    blocks, squares = np.append(UNSHRUNK, np.zeros(columns.shape[1] - 1, int)), 0.0
    for arm in np.equal.outer(range(len(rows.arms)), chunk.arm):
        if arm.any() and (sd := changes[arm].std()) > 0:
            targets = (changes[arm] - changes[arm].mean()) / sd
            fit = regress(columns[arm], blocks, "gaussian", targets, 0 * targets, None)
            held_out = np.sum(columns[arm] * (fit.weights + fit.shifts), axis=1)
            squares += sd**2 * np.sum((targets - held_out) ** 2)
    return squares / len(changes)


STRENGTH = StrengthQuery()
