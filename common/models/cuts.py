"""A true cut-off seldom falls on a knot. At home, a site can move the knot to where it does."""

import numpy as np

from causalrff.common.kernels.terms import Shape
from causalrff.common.models.design import Design
from causalrff.common.models.search import Residuals
from causalrff.common.records import Array

# Twice the log likelihood that a move must gain. For a change point, chance passes it once in ten:
# the limit at a level α is −2·ln(1 − √(1 − α)).
_LEAST_GAIN = 6.0


def own_cuts(design: Design, weights: Array, sample: Residuals, noise: float) -> Array:
    """(cuts, 3): knots to move between their neighbours, as `Inputs.with_cuts` takes them.

    Args:
        design: With the terms that step at the knots.
        weights: The site's for it.
        sample: What they leave of the site's rows.
        noise: The variance of a residual whose curvature is one.
    """
    inputs, residuals, cuts = design.inputs, sample.residuals.copy(), np.zeros((0, 3))
    terms = slice(design.features.size, design.shareable)
    loadings = design.contrasts(sample.arm)[:, design.slot[terms]] * weights[terms]
    steps = {
        (f.input, f.knot)
        for term in design.terms.each
        for f in term.factors
        if f.shape != Shape.SLOPE
    }
    for at, knot in sorted(step for step in steps if not inputs.is_indicator[step[0]]):
        knots, column = inputs.knots_of(at), sample.covariates[:, inputs.covariate[at]]
        low, high = np.pad(knots, 2, "edge")[[knot, knot + 4]]
        near = np.flatnonzero((column >= low) & (column < high))
        near = near[np.argsort(column[near], kind="stable")]
        if len(near) < 2:
            continue
        moved = (inputs.with_cuts(np.vstack([cuts, [at, knot, value]])) for value in (low, high))
        above, below = (
            design.terms.values(each, sample.covariates[near], sample.values[near])
            for each in moved
        )
        # What each row's prediction gains by being on the other side of the knot.
        is_above = column[near] >= knots[knot]
        change = np.sum((above - below) * loadings[near], axis=1) * np.where(is_above, -1, 1)
        gains = sample.curvature[near] * change * (2 * residuals[near] - change) / noise
        # For a cut before each row, and after the last: the gain of all the rows that change sides.
        running = np.append(0, np.cumsum(gains * np.where(is_above, 1, -1)))
        running -= running[np.sum(~is_above)]
        edges = np.concatenate([[low], column[near], [high]])
        best = int(np.argmax(np.where(np.diff(edges) > 0, running, -np.inf)))
        if running[best] > _LEAST_GAIN:
            cuts = np.vstack([cuts, [at, knot, (edges[best] + edges[best + 1]) / 2]])
            residuals[near] -= change * (is_above != (np.arange(len(near)) >= best))
    return cuts
