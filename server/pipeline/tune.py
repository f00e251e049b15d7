"""Tune each head's kernel on the sites' summed evidence."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from causalrff.common.kernels.evidence import VARIANCES
from causalrff.common.models.heads import head_count
from causalrff.common.queries.tune import TUNE, TUNING_ROWS, TuneRequest
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.session import Session

VARIANCE_CENTRES = np.log([1, 0.2, 0.1, 2, 0.1, 0.06, 0.22])
VARIANCE_SD = 2.0
RELEVANCE_SD = 0.7
ITERATIONS = 20


@dataclass(frozen=True, eq=False)
class Tuning(Record):
    parameters: Array  # (heads, VARIANCES + inputs)
    trace: Array  # (rounds,): minus the log posterior


def tune(session: Session, description: Description) -> Tuning:
    scaling, heads = description.scaling, head_count(session.study)
    sizes = [VARIANCES - 1, 1, scaling.size]
    centre = np.tile(np.append(VARIANCE_CENTRES, np.zeros(scaling.size)), (heads, 1))
    sd = np.repeat([VARIANCE_SD, VARIANCE_SD, RELEVANCE_SD], sizes)
    # Steps are taken in rough posterior standard deviations, which saves most of the rounds.
    rows = np.minimum(description.rows, TUNING_ROWS)
    blocks = np.ceil(rows / 256).sum()
    information = np.repeat([blocks * 0.5, rows.sum() * 0.4, blocks * 1.0], sizes)
    step = 1 / np.sqrt(information + sd**-2)
    start = centre.copy()
    start[:, VARIANCES - 1] = _linear_noise(description)[:heads]
    trace = []

    def objective(flat: Array) -> tuple[float, Array]:
        parameters = start + step * flat.reshape(start.shape)
        replies = session.ask_all(TUNE, TuneRequest(scaling, parameters))
        distance = (parameters - centre) / sd
        trace.append(sum(reply.loss.sum() for reply in replies) + 0.5 * np.sum(distance**2))
        gradient = sum(reply.gradient for reply in replies) + distance / sd
        return trace[-1], (step * gradient).ravel()

    # Unbounded, a line search can reach a kernel whose Cholesky factor does not exist.
    low, high = np.repeat([-9, -7, -3], sizes), np.repeat([5, 2, 3], sizes)
    found = minimize(
        objective,
        np.zeros(start.size),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(((low - start) / step).ravel(), ((high - start) / step).ravel()),
        options={"maxiter": ITERATIONS, "maxfun": 2 * ITERATIONS, "gtol": 0.1, "maxcor": 20},
    )
    return Tuning(start + step * found.x.reshape(start.shape), np.array(trace))


def _linear_noise(description: Description) -> Array:
    """A first guess at each head's log noise: what a pooled linear model leaves unexplained."""
    columns = [*description.scaling.kept, -1, -2]
    covariance = description.covariance[np.ix_(columns, columns)]
    sd = np.sqrt(np.diag(covariance))
    ridge = len(columns) / description.rows.sum()
    root = np.linalg.cholesky(covariance / np.outer(sd, sd) + ridge * np.eye(len(columns)))
    return np.asarray(np.log(np.clip(np.diag(root)[[-1, -2]] ** 2, 0.01, 1)))
