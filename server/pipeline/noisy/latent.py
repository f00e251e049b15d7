"""Under `latent`, the bias that the proxies leave, from one table of noisy cross-products.

The proxies give a score that is z plus an error of known variance. The bias is what the arm's
slope loses, in a linear regression, when that variance is taken out.
"""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.inputs import MISSING
from causalrff.common.models.latent.factors import MOST_DIMENSIONS, fit_factors
from causalrff.common.models.latent.measurement import Measurement
from causalrff.common.models.latent.screening import ColumnMoments, Screened, screen
from causalrff.common.models.latent.stored import Correction
from causalrff.common.models.nuisance import nuisance_models
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.latent.proxies import PROXIES
from causalrff.common.queries.noisy.counts import MomentRequest
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.denoise import CLEAR, NoisySession
from causalrff.server.pipeline.latent import HiddenBias
from causalrff.server.pipeline.noisy.describe import positive

_REDRAWS = 48  # which give the standard error to a tenth
_LEAST_VARIANCE = 0.03  # of a standardised column, since noise can leave a direction with none
_LEAST_SD = 0.3  # that of a level of one patient in ten. A rarer one would make its rows long.
_ARM_SD = 0.5  # of equal arms
_WIDENING = 0.6  # as for the scores' range


@dataclass(frozen=True, eq=False)
class Hidden(Record):
    bias: HiddenBias | None = None  # None if there are not three proxies


def fit_latent_noisily(session: NoisySession, basis: Basis) -> Hidden:
    """The `session`'s, on this `basis`."""
    study, inputs, roster = session.study, basis.layout.inputs, basis.layout.roster
    size, rows, dimension = inputs.size, roster.recorded.sum(), study.model.latent_dim
    link = basis.likelihood(nuisance_models(study, False)[0])
    centre = basis.standardiser.centre[:size]
    sd = np.maximum(basis.standardiser.scale * np.diag(basis.covariance)[:size] ** 0.5, _LEAST_SD)
    centres, sds = (
        np.r_[0, centre, roster.arm_shares[1], link.centre],
        np.r_[1, sd, _ARM_SD, link.sd],
    )
    request = MomentRequest(inputs, centres, sds)
    covariance, noise = _within_sites(session, request, roster.recorded.sum(axis=1))
    worth = 1 / (1 / rows + 2 * noise**2)  # the rows that would give it as well without noise
    roles = np.array([each.role == "proxy" for each in study.covariates.values()])
    scored, table = roles[inputs.covariate] & (inputs.code != MISSING), covariance[:size, :size]
    moments = ColumnMoments(table * worth, 0 * table + worth, worth, inputs.covariate, scored)
    if not (found := screen(moments, dimension, dimension or MOST_DIMENSIONS)):
        return Hidden()

    direct = np.flatnonzero(~np.isin(inputs.covariate, found.proxies))
    plain, corrected = _slopes(covariance, found, direct)
    root, changes = np.linalg.cholesky(covariance), []
    for moves in session.random("redraws").standard_normal((_REDRAWS, 2, *root.shape)):
        sampled, noisy = (moves + moves.swapaxes(1, 2)) / math.sqrt(2)
        table = covariance + root @ sampled @ root.T / math.sqrt(rows)
        # The doubly robust estimate has the plain slope's sampling error already, but no noise.
        shift = _slopes(table, found, direct)[0] - plain
        bias = np.subtract(*_slopes(table + noise * noisy, found, direct))
        changes.append((shift - bias + plain - corrected) ** 2 - shift**2)
    unit, every = link.sd / _ARM_SD, np.ones(len(study.sites), np.int64)
    bias, added = np.array(unit * (plain - corrected)), np.array(unit**2 * max(np.mean(changes), 0))
    reading = np.arange(size), np.full(size, -1), centre, found.weights / sd[:, None]
    factors = found.factors.loadings, found.factors.noise
    measurement = Measurement(*reading, found.proxies, 0 * found.proxies - 1, *factors, direct)
    lines = -every, 0.0 * every, roster.arms[:, 1] / roster.rows, bias * every, added * every
    correction, zero = Correction(measurement, None, (), *lines, np.array(1.0)), np.array(0.0)
    return Hidden(HiddenBias(correction, bias, added, added * every, zero, np.zeros(0), 1 + zero))


def _within_sites(
    session: NoisySession, request: MomentRequest, rows: Array
) -> tuple[Array, float]:
    """The covariance of the standardised inputs, arm and outcome, and the noise on each entry."""
    size, noise = len(request.centre), session.noise(PROXIES, request)["products"]
    # The estimate rests on these products, so a row is clipped only if its squared length is four
    # standard deviations over the mean, and still more rarely as the noise falls.
    least = size + 4 * math.sqrt(2 * size)
    square = least * np.clip((math.sqrt(rows.mean()) / noise / least) ** _WIDENING, 1, size)
    request = MomentRequest(request.inputs, request.centre, request.scale * math.sqrt(square))
    seen = square * session.noisy(PROXIES, [request] * len(rows)).products
    seen, noise = (seen + seen.swapaxes(1, 2)) / 2, square * noise / math.sqrt(2)
    # Each site's means are taken off, as far as they stand out from their noise.
    trust, sums = rows / (rows**2 + (2 * CLEAR * noise) ** 2), seen[:, 0, 1:]
    between = sums.T * trust @ sums - trust.sum() * noise**2 * np.eye(size - 1)
    covariance = (seen.sum(axis=0)[1:, 1:] - between) / rows.sum()
    return positive(covariance, _LEAST_VARIANCE), noise * math.sqrt(len(rows)) / rows.sum()


def _slopes(table: Array, found: Screened, direct: Array) -> Array:
    """The arm's in a `table`, with the error of the proxies `found` left in and taken out."""
    table, weights = positive(table, _LEAST_VARIANCE), np.pad(found.weights, [(0, 2), (0, 0)])
    weights[direct] -= np.linalg.solve(table[np.ix_(direct, direct)], table[direct] @ weights)
    weights /= np.sqrt(np.diag(weights.T @ table @ weights))
    factors = fit_factors(weights.T @ table @ weights, found.factors.loadings.shape[1])
    score = weights @ (factors.loadings / factors.noise[:, None] / factors.information)
    columns = np.hstack([score, np.eye(len(table))[:, [*direct, -2]]])
    error = np.diag(np.pad(1 / factors.information, (0, 1 + len(direct))))
    squares, pulls = columns.T @ table @ columns, columns.T @ table[:, -1]
    both = np.array([squares, positive(squares - error, _LEAST_VARIANCE)])
    return np.asarray(np.linalg.solve(both, pulls)[:, -1])
