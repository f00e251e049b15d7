"""A regression on one site's rows alone, whose blocks of columns learn their prior variances."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.models.linear import Quadratic, held_out_shifts
from causalrff.common.records import Array
from causalrff.common.study.outcomes import LikelihoodName

UNSHRUNK = -1  # the block of the columns that keep a wide prior
_WIDE_VARIANCE = 9.0  # three SDs of a measurement, or an odds or hazard ratio of 20
# A block starts from weights of about a seventh, and that guess counts for as much as one weight.
_GUESSED_VARIANCE = 0.02
_LARGEST_STEP = 1.5  # in a row's logit or log hazard, beyond which the quadratic is no guide
_MOST_STEPS = 20
_SETTLED = 0.01  # a move in any row's prediction
_LEAST_NOISE = 1e-4  # of the target's variance, so that an exact fit can still be solved


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """A posterior mean, and where it goes without each of the rows that gave it."""

    weights: Array  # (columns,)
    shifts: Array  # (rows, columns)


def regress(
    columns: Array,
    blocks: Array,
    likelihood: LikelihoodName,
    targets: Array,
    offsets: Array,
    starts: Array | None,
) -> RidgeFit:
    """Newton's method, with MacKay's (1992) revision of the variances after each step.

    Args:
        columns: (rows, columns).
        blocks: (columns,): each one's block from 0, or `UNSHRUNK`.
        likelihood: That of the targets. A measurement must be standardised.
        targets: (rows,), with NaN for a row that it does not learn from.
        offsets: (rows,): added to each prediction, on the scale of the link.
        starts: Where each cluster's rows begin, or None if rows are independent.
    """
    used, targets = ~np.isnan(targets), np.nan_to_num(targets)
    variances = np.where(blocks == UNSHRUNK, _WIDE_VARIANCE, _GUESSED_VARIANCE)
    reached, noise = np.zeros(len(targets)), 1.0
    for _ in range(_MOST_STEPS):
        mean, slope = _mean_and_slope(likelihood, offsets + reached)
        curvature, responses = used * slope / noise, reached + (targets - mean) / slope
        weighted = columns.T * curvature
        loss = Quadratic(weighted @ columns, weighted @ responses)
        posterior = (loss + Quadratic.prior(variances)).posterior()
        fitted = columns @ posterior.mean
        learned = 1 - np.diag(posterior.covariance) / variances
        for block in range(blocks.max() + 1):
            own = blocks == block
            squares = np.sum(posterior.mean[own] ** 2) + _GUESSED_VARIANCE
            variances[own] = squares / (learned[own].sum() + 1)
        step = fitted - reached
        if likelihood == "gaussian":
            left = max(used.sum() - learned.sum(), 1)
            noise = max(np.sum((targets - fitted)[used] ** 2) / left, _LEAST_NOISE)
        else:
            step = np.clip(step, -_LARGEST_STEP, _LARGEST_STEP)
        reached = reached + step
        if np.abs(step).max() < _SETTLED:
            break
    shifts = held_out_shifts(columns, curvature, responses - fitted, posterior.covariance, starts)
    return RidgeFit(posterior.mean, shifts)


def _mean_and_slope(likelihood: LikelihoodName, links: Array) -> tuple[Array, Array]:
    if likelihood == "gaussian":
        return links, np.ones(len(links))
    if likelihood == "poisson":
        counts = np.exp(links)
        return counts, np.maximum(counts, 1e-12)
    risks = sigmoid(links)
    return risks, np.maximum(risks * (1 - risks), 1e-12)
