"""Few features, and nearly uncorrelated ones, since each costs noise and no curvature is sent."""

import math

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from causalrff.common.kernels.features import Features
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.kernels import LEARNED_FREQUENCIES
from causalrff.common.queries.noisy.models import Columns
from causalrff.common.records import Array
from causalrff.server.pipeline.noisy.describe import RIDGE

# As `RIDGE`: a quarter of a wave's variance. With less, the small errors of made-up rows are
# magnified until the steps overshoot, as they do in `benchmarks.privacy_worlds.awkward_world`.
_WAVE_RIDGE = 0.125
_LEAST_VARIANCE = 0.2  # that a step assumes, because the covariance behind it is noisy
_CURVE = LEARNED_FREQUENCIES[1]  # one wave over the middle 95% of each continuous input
# The shares of a target's variance that are expected. They only centre a wide prior.
_LEVEL, _LINES, _CURVES, _BEND = 0.25, 0.5, 0.025, 0.05


class FeatureSet:
    """A level, a `basis`'s lines and, once `bends` were sought, waves along those and each input.

    Each loses what the earlier ones explain in some `made_up` rows, so the waves change no line.

    Attributes:
        variances: (features,), in those rows.
        scales: (features,): factors that give a typical row a length of one.
        blocks: The features that have one prior, and the size expected of each one's weight.
    """

    def __init__(self, basis: Basis, made_up: Array, bends: Array | None = None) -> None:
        inputs, scale, lines = basis.layout.inputs, basis.standardiser.scale, len(basis.covariance)
        curves = _CURVE * scale * np.eye(inputs.size)[:, inputs.continuous]
        curves, bends = (curves[:, :0],) * 2 if bends is None else (curves, bends)
        frequencies = np.hstack([curves, np.kron(bends, LEARNED_FREQUENCIES)])
        phases = made_up[:, : inputs.size] @ frequencies
        raw = np.hstack([made_up, np.cos(phases), np.sin(phases)])
        mean, covariance = raw.mean(axis=0), np.atleast_2d(np.cov(raw.T))
        order = np.append(range(lines), np.arange(lines, len(mean)).reshape(2, -1).T).astype(int)
        ridge = np.where(order < lines, RIDGE / scale**2, _WAVE_RIDGE)
        root = np.linalg.cholesky(covariance[np.ix_(order, order)] + np.diag(ridge))
        rotation = solve_triangular(root, np.eye(len(order))[order], lower=True).T
        arrays = frequencies, block_diag(np.zeros((0, 1)), rotation), np.append(1, -mean @ rotation)
        labels = np.zeros((2, 1 + len(order)), np.int64)
        features = Features(*(each.astype("f4") for each in arrays), *labels, *np.ones((3, 1)))
        self.columns = Columns(inputs, basis.standardiser, features)

        variances = np.append(1, np.sum(rotation * (covariance @ rotation), axis=0))
        self.variances = np.maximum(variances, _LEAST_VARIANCE)
        sizes = [1, lines, 2 * curves.shape[1], *[2 * len(LEARNED_FREQUENCIES)] * bends.shape[1]]
        shares = [_LEVEL, _LINES, _CURVES, *[_BEND] * bends.shape[1]]
        spans = zip(np.cumsum(sizes), sizes, shares, strict=True)
        self.blocks = [(slice(end - n, end), math.sqrt(v / n)) for end, n, v in spans if n]
        # A site learns its level from its own few rows, so that gets a quarter of the lines' part.
        # A curve, which is seldom needed, gets half of a line's.
        parts = np.ones(len(variances))
        parts[0], parts[1 + lines : sum(sizes[:3])] = max(variances[: 1 + lines].sum() / 4, 1), 0.5
        self.scales = np.sqrt(parts / (parts @ variances))
