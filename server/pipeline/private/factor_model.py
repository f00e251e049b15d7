"""The latent-confounder model in its linear form, solved from the arms' moments.

Each proxy is linear in z and the measured confounders c, with noise of its own. So the proxies give
a score that is z plus an error of known variance, and taking that variance out of each arm's
regression gives the outcome's slopes on z itself. A binary outcome has a probit link.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr, ndtri

from causalrff.common.records import Array

FACTOR_STEPS = 60
LEAST_VARIANCE = 0.02
LEAST_HIDDEN_VARIANCE = 0.1  # of z within an arm, where over both it is one
MOST_EXPLAINED = 0.9  # of a probit's variance


@dataclass(frozen=True)
class ArmMoments:
    """Columns are the inputs, and then the standardised outcome."""

    shares: Array  # (sites, 2): of all patients
    means: Array  # (sites, 2, columns)
    covariances: Array  # (2, columns, columns), within sites

    def proxy_covariance(self, is_proxy: Array) -> tuple[Array, Array]:
        """What c leaves of the proxies and the treatment, and the (proxies, inputs) map to that."""
        sizes, gaps = self.shares.sum(axis=1), self.means[:, 1] - self.means[:, 0]
        within = np.tensordot(self.shares.sum(axis=0), self.covariances, 1)
        # The treatment takes the outcome's place: it is one more sign of z.
        gaps[:, -1], within[-1], within[:, -1] = 2, 0, 0
        total = within + (gaps.T * self.shares.prod(axis=1) / sizes) @ gaps
        signs = np.append(is_proxy, True)
        residuals = np.eye(len(total))[signs]
        fitted = total[np.ix_(signs, ~signs)] @ _inverse(total[np.ix_(~signs, ~signs)])
        residuals[:, ~signs] = -fitted
        return residuals @ total @ residuals.T, residuals[:-1, :-1]


@dataclass(frozen=True)
class Solution:
    """On the scale of the standardised outcome, or of its probit."""

    potential: Array  # (sites, 2): the mean outcome, had all been in each arm, in its own scale
    levels: Array  # (sites, 2): each arm's score at the site's mean inputs
    slopes: Array  # (2, inputs)
    reliability: float  # the share of z's variance that the proxies show, at its weakest


def _inverse(covariance: Array, least: float = LEAST_VARIANCE) -> Array:
    """Noise can leave a covariance with directions of no variance, or less."""
    values, axes = np.linalg.eigh(covariance)
    return np.asarray((axes / np.maximum(values, least)) @ axes.T)


def fit_factors(covariance: Array, together: Array, dimension: int) -> tuple[Array, Array]:
    """Loadings and noise covariance, by principal axes. Columns `together` may share noise."""
    noise = 0.5 * covariance * together
    for _ in range(FACTOR_STEPS):
        values, axes = np.linalg.eigh(covariance - noise)
        loadings = axes[:, -dimension:] * np.sqrt(np.maximum(values[-dimension:], 1e-4))
        noise, before = (covariance - loadings @ loadings.T) * together, noise
        if np.abs(noise - before).max() < 1e-4:
            break
    return loadings, noise


def solve(
    moments: ArmMoments, is_proxy: Array, owners: Array, dimension: int, rate: float | None
) -> Solution:
    """`owners` is each proxy's covariate. `rate` is what a binary outcome was standardised by."""
    covariance, residuals = moments.proxy_covariance(is_proxy)
    owners = np.append(owners, -1)
    loadings, noise = fit_factors(covariance, owners[:, None] == owners, dimension)
    weighted = loadings[:-1].T @ _inverse(noise[:-1, :-1])
    error = _inverse(weighted @ loadings[:-1])
    scores = np.vstack([error @ weighted @ residuals, np.eye(len(is_proxy))[~is_proxy]])
    reliable = np.linalg.inv(np.eye(dimension) + error)
    hidden = slice(dimension)

    spreads = scores @ moments.covariances[:, :-1, :-1] @ scores.T
    spreads[:, hidden, hidden] -= error
    floors = np.where(np.arange(len(scores)) < dimension, LEAST_HIDDEN_VARIANCE, LEAST_VARIANCE)
    unit = np.outer(floors, floors) ** -0.5
    inverses = np.array([unit * _inverse(unit * spread, 1.0) for spread in spreads])
    slopes = np.einsum("aij,aj->ai", inverses, moments.covariances[:, -1, :-1] @ scores.T)

    levels, places = moments.means[:, :, -1], moments.means[:, :, :-1] @ scores.T
    arm_shares = moments.shares / moments.shares.sum(axis=1, keepdims=True)
    if rate is not None:
        sd = np.sqrt(rate * (1 - rate))
        levels = ndtri(np.clip(rate + sd * levels, 1e-3, 1 - 1e-3))
        density = np.exp(-(levels**2) / 2) / np.sqrt(2 * np.pi)
        slopes *= sd / np.average(density, axis=0, weights=moments.shares)[:, None]
        explained = np.maximum(np.einsum("ai,aij,aj->a", slopes, spreads, slopes), 1e-9)
        slopes *= np.sqrt(np.minimum(MOST_EXPLAINED / explained, 1))[:, None]
    # (sites, a, b): the score under arm a, for the patients who were in arm b.
    crossed = np.einsum("ai,sbi->sab", slopes, places)
    crossed += (levels - np.einsum("saa->sa", crossed))[:, :, None]
    centred, outcomes = np.einsum("sab,sb->sa", crossed, arm_shares), crossed
    by_input = slopes @ block_diag(reliable, np.eye(len(scores) - dimension)) @ scores
    if rate is not None:
        explained = np.maximum(np.einsum("ai,bij,aj->ab", slopes, spreads, slopes), 0)
        chance = 1 - np.diag(explained)
        outcomes = (ndtr(crossed / np.sqrt(chance[:, None] + explained)) - rate) / sd
        unknown = np.einsum("ai,ij,aj->a", slopes[:, hidden], error @ reliable, slopes[:, hidden])
        width = np.sqrt(chance + unknown)
        centred, by_input = centred / width, by_input / width[:, None]
    potential = np.einsum("sab,sb->sa", outcomes, arm_shares)
    return Solution(potential, centred, by_input, float(np.linalg.eigvalsh(reliable)[0]))
