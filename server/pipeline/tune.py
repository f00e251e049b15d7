"""Tune each model's kernel on the sites' summed evidence."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from causalrff.common.models.nuisance import OUTCOME, nuisance_models
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.lending import budgets
from causalrff.common.queries.tune import OTHER_BLOCK, OUTCOME_BLOCK, TUNE, TuneRequest, tuning_rows
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.session import Session

# The log-normal prior of the `VARIANCES`, for a standardised target: mostly linear, with an effect
# that varies less than the baseline. An SD of 2 lets the data move each fifty-fold.
_VARIANCE_CENTRES = np.log([0.22, 1, 0.2, 0.1, 2, 0.1, 0.06])
_VARIANCE_SD, _RELEVANCE_SD = 2.0, 0.7
_MOST_ROUNDS = 16


@dataclass(frozen=True, eq=False)
class Tuning(Record):
    best: TuneRequest
    trace: Array  # (rounds,): minus the log posterior


class _Spent(Exception):
    """The optimiser's own limit is checked only between line searches."""


def tune(session: Session, basis: Basis) -> Tuning:
    """The most probable kernels for the `session`'s models, on this `basis`."""
    roster, inputs = basis.layout.roster, basis.standardiser.inputs
    models = nuisance_models(session.study, roster.outcomes_missing)
    sizes = [1, len(_VARIANCE_CENTRES) - 1, inputs]
    centre = np.tile(np.append(_VARIANCE_CENTRES, np.zeros(inputs)), (len(models), 1))
    sd = np.repeat([_VARIANCE_SD, _VARIANCE_SD, _RELEVANCE_SD], sizes)
    start, rows = centre.copy(), tuning_rows(roster)
    start[:, 0] = [np.log(0.4 if model.likelihood == "gaussian" else 0.8) for model in models]
    # Steps are taken in rough posterior standard deviations, which saves most of the rounds.
    blocks = [
        np.ceil(rows / (OUTCOME_BLOCK if m.name == OUTCOME else 2 * OTHER_BLOCK)).sum()
        for m in models
    ]
    information = np.repeat(
        [[0.4 * rows.sum(), 0.5 * each, each] for each in blocks], sizes, axis=1
    )
    covered = [budgets(roster, roster.everybody, model.name).max() for model in models]
    free = np.arange(start.shape[1]) < np.array(covered)[:, None]
    step = 1 / np.sqrt(information + sd**-2)[free]
    tried: dict[bytes, tuple[float, Array, TuneRequest]] = {}

    def objective(flat: Array) -> tuple[float, Array]:
        parameters = start.copy()
        parameters[free] += step * flat
        request = TuneRequest(basis, parameters)
        if request.digest not in tried:
            if len(tried) == _MOST_ROUNDS:
                raise _Spent
            total, distance = session.total(TUNE, request).value, (parameters - centre) / sd
            gradient = step * (total.gradient + distance / sd)[free]
            tried[request.digest] = total.loss.sum() + np.sum(distance**2) / 2, gradient, request
        return tried[request.digest][:2]

    # Unbounded, a line search can reach a kernel whose Cholesky factor does not exist.
    low, high = np.repeat([-7, -9, -3], sizes), np.repeat([2, 5, 3], sizes)
    bounds = Bounds((low - start)[free] / step, (high - start)[free] / step)
    if free.any():
        with suppress(_Spent):
            minimize(
                objective,
                np.zeros(len(step)),
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options={"gtol": 0.2},
            )
    best = min(tried.values(), key=lambda each: each[0])[2] if tried else TuneRequest(basis, start)
    return Tuning(best, np.array([each[0] for each in tried.values()], float))
