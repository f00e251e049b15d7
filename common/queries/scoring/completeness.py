"""Who has every flagged covariate, and how likely that was. It stays at the site."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.scores import CLIP
from causalrff.common.kernels.inputs import MISSING
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.privacy.cells import padded
from causalrff.common.queries.cells import Clearance
from causalrff.common.queries.lending import Prepared, prepared
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array

_CHUNKS = 8  # 16,000 rows are plenty for a linear model
_NEWTON_STEPS = 8
SLOPE_VARIANCE = 0.25  # a prior: 19 odds ratios in 20 are under 2.7 for a standard deviation


@dataclass(frozen=True, eq=False)
class Completeness:
    """A logistic model of being complete, given the other covariates.

    It leaves out the arm, since a complete row's propensity is already that among complete rows.
    """

    complete: Array  # (rows,), in the cohort's order
    inputs: Array  # those that it depends on
    weights: Array  # (1 + inputs,)
    sample: list[Prepared]  # the chunks that it learned from

    @classmethod
    def of(
        cls, rows: Rows, layout: Layout, flagged: Array, has_outcome: Array
    ) -> "Completeness | None":
        """The model at a site, or None if all its rows are complete or too few are to lend.

        Args:
            rows: The site's.
            layout: The study's.
            flagged: (covariates,): 1 for each that a complete row must have.
            has_outcome: (rows,).
        """
        if not flagged.any():
            return None
        lacking, min_cell = np.zeros(rows.count, bool), layout.roster.min_cell
        for chunk in (prepared(rows, layout, index) for index in range(rows.chunks)):
            lacking[chunk.at] = np.isnan(chunk.covariates[:, flagged > 0]).any(axis=1)
        # Both estimates are sent, so they must not differ by a few patients.
        arm = rows.cohort.treatment.astype(int)
        complete = ~padded(lacking, 2 * arm + has_outcome, rows.shuffled, min_cell)
        lending = np.bincount(arm[complete & has_outcome], minlength=len(rows.arms))
        if complete.all() or lending[rows.arms > 0].min() < min_cell:
            return None

        inputs = np.flatnonzero(flagged[layout.inputs.covariate] == 0)
        chunks = [prepared(rows, layout, index) for index in range(min(rows.chunks, _CHUNKS))]
        design = np.vstack([_design(chunk.values, inputs) for chunk in chunks])
        target = np.concatenate([complete[chunk.at] for chunk in chunks])
        prior = np.append(1e-2, np.full(len(inputs), 1 / SLOPE_VARIANCE))
        weights = np.zeros(len(prior))
        for _ in range(_NEWTON_STEPS):
            fitted = sigmoid(design @ weights)
            curvature = (design.T * fitted * (1 - fitted)) @ design + np.diag(prior)
            weights += np.linalg.solve(curvature, design.T @ (target - fitted) - prior * weights)
        return cls(complete, inputs, weights, chunks)

    def probability(self, values: Array) -> Array:
        """(rows,), for rows with these `Inputs.values`."""
        return sigmoid(_design(values, self.inputs) @ self.weights)


def complete_shares(vote: Clearance, flagged: Array) -> Array:
    """(arms,): about how much of each has all the `flagged` covariates, by the study's `vote`."""
    inputs, arms = vote.layout.inputs, vote.layout.roster.arms.shape[1]
    if vote.claim.total is None:
        return np.ones(arms)
    sizes = vote.claim.total.sizes[:arms]
    gaps = 1 + np.flatnonzero((inputs.code == MISSING) & (flagged[inputs.covariate] > 0))
    return np.asarray(np.prod(1 - sizes[:, gaps] / np.maximum(sizes[:, :1], 1), axis=1))


def among_everybody(propensity: Array, complete: Array, shares: Array, arm: int) -> Array:
    """(rows, arms): each arm's probability, at a site that has only this `arm`.

    Such a site's `Completeness` is that of its arm alone, so it needs the probability among all
    patients, and not among the complete ones.

    Args:
        propensity: (rows, arms), among complete patients.
        complete: (rows, 1): each one's chance of being complete.
        shares: The `complete_shares`.
        arm: The site's.
    """
    shares = np.clip(shares, CLIP, 1 - 1e-9)
    # The other arm's gaps are taken to follow the covariates as these do, as far as it has as many.
    alike = complete ** np.minimum(np.log(shares) / np.log(shares[arm]), 1)
    odds = propensity / np.maximum(alike * np.minimum(shares / shares[arm], 1), CLIP)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _design(values: Array, inputs: Array) -> Array:
    return np.column_stack([np.ones(len(values)), values[:, inputs]])
