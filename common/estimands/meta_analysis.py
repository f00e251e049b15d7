"""Whether independent estimates differ, and their mean if they do."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads its slow optimize only when that is used
from scipy.special import chdtrc, softmax

from causalrff.common.records import Array


def cochran(values: Array, variances: Array) -> tuple[float, float, float]:
    """Cochran's Q, its p-value and I², for two or more `values` with these `variances`."""
    q = float(np.sum((values - np.average(values, weights=1 / variances)) ** 2 / variances))
    freedom = len(values) - 1
    return q, float(chdtrc(freedom, q)), 1 - freedom / max(q, freedom)


def excess_variance(sets: Sequence[Array]) -> float:
    """DerSimonian and Laird's τ², pooled over (2, estimates) `sets` of values and variances."""
    excess = sum(cochran(*each)[0] - (each.shape[1] - 1) for each in sets)
    weights = [1 / variances for _, variances in sets]
    return max(float(excess / sum(each.sum() - each @ each / each.sum() for each in weights)), 0)


@dataclass(frozen=True)
class RandomEffects:
    tau2: float  # the variance of the true effects
    mean: float
    std_error: float  # of the mean, with one degree of freedom fewer than the estimates


def random_effects(values: Array, variances: Array) -> RandomEffects:
    """By REML, with Hartung and Knapp's error, for two or more `values` with these `variances`."""

    def fitted(tau2: float) -> tuple[Array, float, float]:
        weights = 1 / (variances + tau2)
        mean = float(np.average(values, weights=weights))
        return weights, mean, float(weights @ (values - mean) ** 2)

    def deviance(tau2: float) -> float:
        weights, _, squares = fitted(tau2)
        return float(squares - np.log(weights).sum() + np.log(weights.sum()))

    # The likelihood can have two peaks, so a grid finds the higher before it is climbed.
    top = np.ptp(values) ** 2 + variances.max()
    grid = np.append(0, np.geomspace(variances.min() * 1e-3, top, 60))
    best = int(np.argmin([deviance(tau2) for tau2 in grid]))
    tau2 = 0.0
    if best:
        low, high = grid[best - 1], grid[min(best + 1, len(grid) - 1)]
        climbed = scipy.optimize.minimize_scalar(
            lambda share: deviance(float(share * high)), bounds=(low / high, 1), method="bounded"
        )
        tau2 = float(climbed.x * high)
    weights, mean, squares = fitted(tau2)
    # Estimates that agree by luck must not make the interval narrower than their own errors do.
    scale = max(squares / (len(values) - 1), 1)
    return RandomEffects(tau2, mean, float(np.sqrt(scale / weights.sum())))


def expected_tau2(values: Array, variances: Array, prior_sd: float) -> float:
    """The posterior mean of τ², for any number of `values` with these `variances`.

    τ is half-normal with this `prior_sd`. Unlike REML's, the estimate is never zero, so it does not
    take a few sites that happen to agree for proof that all sites do.
    """
    if len(values) < 2:
        return prior_sd**2
    # The grid is even in log τ, so each point's mass has a factor τ.
    tau = prior_sd * np.geomspace(1e-4, 20, 400)
    weights = 1 / (variances + tau[:, None] ** 2)
    mean = weights @ values / weights.sum(axis=1)
    deviance = np.sum(weights * (values - mean[:, None]) ** 2 - np.log(weights), axis=1)
    deviance += np.log(weights.sum(axis=1)) + (tau / prior_sd) ** 2
    return float(softmax(np.log(tau) - deviance / 2) @ tau**2)
