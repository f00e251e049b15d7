"""Tune each model's kernel on the sites' summed evidence."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.evidence import COUPLING, VARIANCE_SD
from causalrff.common.models.nuisance import OUTCOME, nuisance_models
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.lending import budgets, is_tuned
from causalrff.common.queries.tune import OTHER_BLOCK, OUTCOME_BLOCK, TUNE, TuneRequest, tuning_rows
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.session import Session

# The log-normal prior of the `VARIANCES`, for a standardised target: mostly linear, with an effect
# that varies less than the baseline.
_VARIANCE_CENTRES = np.log([0.22, 1, 0.2, 0.1, 2, 0.1, 0.06])
_RELEVANCE_SD = 0.7
# The coupling's SD lets one arm's slopes be half the other's. Most effects do not follow the
# baseline, so one within twice its noise in a full tuning sample is dropped.
_COUPLING_SD, _LEAST_COUPLING = 0.5, 0.05
# A hazard is tuned on residuals that understate an effect's slopes, so their variance is held
# nearer its centre. The fit then revises it under the true likelihood.
_EFFECT_SLOPES, _HAZARD_SLOPE_SD = 5, 0.7
_SETTLED = 0.3  # a gain in the log posterior that no prediction would show
_LONGEST_STEP = 0.6  # in a logarithm


@dataclass(frozen=True, eq=False)
class Tuning(Record):
    best: TuneRequest
    trace: Array  # (rounds,): minus the log posterior


def tune(session: Session, basis: Basis) -> Tuning:
    """The most probable kernels for the `session`'s models, on this `basis`."""
    roster, inputs = basis.layout.roster, basis.standardiser.inputs
    models = nuisance_models(session.study, roster.outcomes_missing)
    sizes = [1, len(_VARIANCE_CENTRES) - 1, 1, inputs]
    centre = np.tile(np.append(_VARIANCE_CENTRES, np.zeros(1 + inputs)), (len(models), 1))
    sd = np.repeat([VARIANCE_SD, VARIANCE_SD, _COUPLING_SD, _RELEVANCE_SD], sizes)
    sd = np.tile(sd, (len(models), 1))
    sd[[model.cause is not None for model in models], _EFFECT_SLOPES] = _HAZARD_SLOPE_SD
    start, rows = centre.copy(), tuning_rows(roster)
    start[:, 0] = [np.log(0.4 if model.likelihood == "gaussian" else 0.8) for model in models]
    # The first step is Newton's, for a rough guess at each parameter's information.
    blocks = [
        np.ceil(rows / (OUTCOME_BLOCK if m.name == OUTCOME else 2 * OTHER_BLOCK)).sum()
        for m in models
    ]
    information = np.repeat(
        [[0.4 * rows.sum(), 0.5 * each, 0.2 * rows.sum(), each] for each in blocks], sizes, axis=1
    )
    covered = [budgets(roster, roster.everybody, model.name).max() for model in models]
    free = np.arange(start.shape[1]) < np.array(covered)[:, None]
    free &= [[is_tuned(session.study, model.name)] for model in models]
    rate, last = free / (information + sd**-2), np.zeros(start.shape)
    # Unbounded, a step can reach a kernel whose Cholesky factor does not exist.
    low, high = np.repeat([-7, -9, -0.95, -3], sizes), np.repeat([2, 5, 0.95, 3], sizes)
    parameters, best, least = start, start.copy(), np.full(len(models), np.inf)
    trace: list[float] = []
    while free.any() and len(trace) < TUNE.max_rounds:
        total = session.total(TUNE, TuneRequest(basis, parameters)).value
        distance = (parameters - centre) / sd
        losses, gradient = (
            total.loss + np.sum(distance**2, axis=1) / 2,
            total.gradient + distance / sd,
        )
        best[losses < least], least = parameters[losses < least], np.minimum(losses, least)
        trace.append(least.sum())
        rate = _revised_rates(rate, last, gradient)
        step = np.clip(parameters - rate * gradient, low, high) - parameters
        parameters, last = parameters + step, gradient
        if -np.sum(step * gradient) < _SETTLED:
            break
    best[:, COUPLING] *= 1 - 1 / np.maximum((best[:, COUPLING] / _LEAST_COUPLING) ** 2, 1)
    return Tuning(TuneRequest(basis, best), np.array(trace, float))


def _revised_rates(rate: Array, last: Array, gradient: Array) -> Array:
    """Each parameter's own step for a unit of gradient, by the secant rule, and at most doubled.

    The evidence is concave where a relevance starts to grow, which stalls a quasi-Newton method.
    """
    ratio = np.divide(gradient, last, out=np.zeros(last.shape), where=last != 0)
    rate = rate / np.maximum(1 - ratio, 0.5)
    return np.asarray(np.minimum(rate, _LONGEST_STEP / np.maximum(np.abs(gradient), 1e-9)))
