"""Factor analysis by maximum likelihood: how much of a hidden z each proxy shows."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # which loads its slow optimize only when that is used

from causalrff.common.records import Array

MOST_DIMENSIONS = 8  # unless the plan sets one
# A proxy has a correlation of at least 0.2 with z. One that has less is adjusted for directly,
# which is always sound.
LEAST_COMMUNALITY = 0.04
_LEAST_NOISE = 0.005  # the usual floor, which keeps a proxy without error from breaking the fit


@dataclass(frozen=True)
class Factors:
    """Standardised proxies are Λz + e, for z ~ N(0, I) and independent errors e."""

    loadings: Array  # (proxies, k): Λ, turned so that the z's are independent given the proxies
    noise: Array  # (proxies,): each error's variance
    misfit: float  # the deviance for each row

    @property
    def information(self) -> Array:
        """(k,): the proxies' signal over their noise, for each z."""
        return np.asarray(np.sum(self.loadings**2 / self.noise[:, None], axis=0))

    def lone_pair(self, rows: float) -> tuple[int, int] | None:
        """Two proxies that alone show some z, as far as so many `rows` can tell, if there are any.

        It takes three to tell a z from the errors.
        """
        scaled = self.loadings / np.sqrt(self.noise)[:, None]
        (count, k), whole = scaled.shape, scaled.T @ scaled
        leverage = np.sum(scaled**2 / np.maximum(self.information, 1e-12), axis=1)

        leading, each = np.argsort(-leverage)[: 2 * k], scaled[:, :, None] * scaled[:, None, :]
        left = np.linalg.eigvalsh(whole - each[leading, None] - each)[..., 0]
        left[np.arange(len(leading)), leading] = np.inf
        first, second = divmod(int(np.argmin(left)), count)
        # Chance gives each other proxy a squared loading of about 1/rows.
        alone = left.min() < LEAST_COMMUNALITY + 2 * (count - 2) / rows
        return (int(leading[first]), second) if alone else None


def most_factors(proxies: int) -> int:
    """How many z's so many `proxies` can identify (Anderson and Rubin's 2k + 1)."""
    return (proxies - 1) // 2


def misfit(log_noise: Array, correlation: Array, k: int) -> tuple[float, Array]:
    """The deviance of `k` factors for a `correlation` matrix, and its gradient in `log_noise`."""
    values, axes = _whitened(correlation, np.exp(log_noise))
    values[:k] = np.minimum(values[:k], 1)
    return float(np.sum(values - np.log(values) - 1)), axes**2 @ (1 - values)


def fit_factors(correlation: Array, k: int) -> Factors:
    """The `k` factors that best explain a `correlation` matrix."""
    start = np.clip((1 - k / (2 * len(correlation))) / np.diag(np.linalg.inv(correlation)), 0.05, 1)
    found = scipy.optimize.minimize(
        misfit,
        np.log(start),
        (correlation, k),
        "L-BFGS-B",
        jac=True,
        bounds=[(math.log(_LEAST_NOISE), 0)] * len(start),
        options={"ftol": 1e-13, "gtol": 1e-8, "maxiter": 300},
    )
    noise = np.exp(found.x)
    values, axes = _whitened(correlation, noise)
    loadings = np.sqrt(noise)[:, None] * axes[:, :k] * np.sqrt(np.maximum(values[:k] - 1, 1e-6))
    return Factors(loadings * np.where(loadings.sum(axis=0) < 0, -1, 1), noise, float(found.fun))


def choose_factors(correlation: Array, rows: float, most: int) -> Factors:
    """From 1 to `most` factors for the `correlation` matrix of so many `rows`, by BIC.

    It stops at a z that only two proxies show, which the caller must look for.
    """
    best, count = fit_factors(correlation, 1), len(correlation)
    for k in range(2, min(most, most_factors(count)) + 1):
        if best.lone_pair(rows):
            break
        more = fit_factors(correlation, k)
        gain, price = rows * (best.misfit - more.misfit), (count - k + 1) * math.log(rows)
        # With enough rows, any slight bend in a proxy passes for one more z.
        if gain < price or more.information[-1] < 3 * LEAST_COMMUNALITY:
            break
        best = more
    return best


def _whitened(correlation: Array, noise: Array) -> tuple[Array, Array]:
    values, axes = np.linalg.eigh(correlation / np.sqrt(np.outer(noise, noise)))
    return values[::-1].copy(), axes[:, ::-1]
