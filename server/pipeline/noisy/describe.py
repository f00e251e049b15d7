"""The inputs' covariance: that of independent covariates, and what stands out from the noise."""

import math

import numpy as np
from scipy.linalg import block_diag

from causalrff.common.kernels.inputs import possible_inputs
from causalrff.common.queries.cells import CellClaim, CellRequest, Clearance
from causalrff.common.queries.describe import DESCRIBE, Basis, Moments, SharedInputs
from causalrff.common.queries.noisy.counts import MomentRequest
from causalrff.common.queries.ranks import Layout
from causalrff.common.records import Array, triangle
from causalrff.server.pipeline.census import Census
from causalrff.server.pipeline.denoise import NoisySession

_MADE_UP_ROWS = 5000  # which give a variance to 2%
# Added to each variance before whitening, so that a level of one patient in ten gets half its due.
# A rarer one would make a few rows long, and so the noise large for all.
RIDGE = 0.1 * 0.9


def describe_noisily(session: NoisySession, census: Census, layout: Layout) -> Basis:
    """The basis of the `session`'s models, given its `census` and `layout`. No input is rare."""
    inputs, rows = layout.inputs, layout.roster.rows.sum()
    values = _independent(session, census, layout)
    centre, prior = values.mean(axis=0), np.atleast_2d(np.cov(values.T))
    # A row is clipped if its squared length is a standard deviation over the mean.
    radius = math.sqrt(1 + np.trace(prior) + math.sqrt(2 * np.trace(prior)))
    request = MomentRequest(inputs, np.append(0, centre), np.full(1 + len(centre), radius))
    seen, noise = session.summed(DESCRIBE, request, "products")
    prior, unit = block_diag([1.0], prior), radius**2 / rows
    sizes, axes = np.linalg.eigh(unit * (seen + seen.T) / 2 - prior)
    # The noise alone has eigenvalues up to this size (Wigner's semicircle).
    sizes = np.sign(sizes) * np.sqrt(np.maximum(sizes**2 - 2 * len(sizes) * (unit * noise) ** 2, 0))
    found = prior + axes * sizes @ axes.T
    mean = np.append(1, centre + found[0, 1:])
    covariance = block_diag([0.0], positive(found[1:, 1:] - np.outer(found[0, 1:], found[0, 1:])))
    asked, none = CellRequest.on_inputs(layout, session.everybody), np.zeros(0, np.int64)
    flags = np.zeros(asked.shape(session.study)[1], np.int64)
    shared = SharedInputs(Clearance(CellClaim(asked, None, none, None), flags))
    moments, counts = Moments(triangle(covariance + np.outer(mean, mean))), census.tally.outcome[:2]
    return Basis(shared, moments, np.array(counts[1].sum() / counts.sum()))


def made_up_rows(session: NoisySession, census: Census, basis: Basis) -> Array:
    """A `basis`'s linear columns for rows like the `session`'s, with its `census`'s levels."""
    linear = basis.standardiser(_independent(session, census, basis.layout))
    ridge = RIDGE / basis.standardiser.scale**2 * np.eye(linear.shape[1])
    own, wanted, mean = np.cov(linear.T) + ridge, basis.covariance + ridge, linear.mean(axis=0)
    # Only the correlations are changed, since counts show a column's own shape without clipping.
    root = np.sqrt(np.diag(own) / np.diag(wanted))[:, None] * np.linalg.cholesky(wanted)
    return np.asarray(mean + (linear - mean) @ np.linalg.solve(np.linalg.cholesky(own).T, root.T))


def positive(matrices: Array, least: float = 0.0) -> Array:
    """The symmetric ones nearest to some `matrices`, with no eigenvalue under the `least`."""
    sizes, axes = np.linalg.eigh((matrices + matrices.swapaxes(-1, -2)) / 2)
    return np.asarray(axes * np.maximum(sizes, least)[..., None, :] @ axes.swapaxes(-1, -2))


def _independent(session: NoisySession, census: Census, layout: Layout) -> Array:
    """`Inputs.values` of rows in which each covariate is drawn by itself from its counts."""
    owner, random, columns = possible_inputs(layout.levels)[0], session.random("made up"), []
    knots, below = map(layout.knots.by_column, (layout.knots.edges, layout.counts.below))
    ranked = zip(below, knots, layout.counts.present, layout.scales, strict=True)
    for at, levels in enumerate(layout.levels):
        counts = census.tally.covariates[owner == at].sum(axis=1)
        codes = random.choice(len(counts), _MADE_UP_ROWS, p=counts / counts.sum())
        column = codes.astype(float)
        if not levels:
            ranks, values, present, scale = next(ranked)
            drawn = random.uniform(0, present, len(codes))
            column = np.interp(drawn, ranks, values)
            # Beyond the knots, rows thin out towards the scale's edges as a cube does.
            for end, beyond in ((0, drawn < ranks[0]), (-1, drawn > ranks[-1])):
                column += (
                    beyond * (scale.values[end] - values[end]) * random.random(len(codes)) ** 3
                )
        columns.append(np.where(codes == len(counts) - 1, np.nan, column))
    return layout.inputs.values(np.column_stack(columns))
