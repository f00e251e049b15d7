"""What pairs of rows add to the variance of a sum by rank.

Row j's noise moves row i's held-out prediction by L_ij, and row i's moves row j's. So for a factor
f of the prediction, Σ f_i·ε_i has the further variance Σ f′_i·f′_j·L_ij·L_ji·σ⁴, where σ²·L is the
predictions' posterior covariance. Each of two estimates of it misses a case, so the larger is used.
"""

import numpy as np

from causalrff.common.queries.targeting.benefits import Benefits
from causalrff.common.records import Array


class PairVariance:
    """For the rows of those `found` in this `order`. Their model has `repeats` times their rows."""

    def __init__(self, found: Benefits, order: Array, repeats: float) -> None:
        seen = found.seen[order] - found.seen[order].mean()
        self._predicted = found.predicted[order] - found.predicted[order].mean()
        spread = np.sum(np.bincount(found.unit[order], seen) ** 2)
        design_effect = max(spread / max(seen @ seen, 1e-300), 1)
        noise = design_effect * found.site.effect_errors(noise_only=True).var(axis=1).mean()
        self._noise = spread * np.array([noise, max(noise, self._predicted.var())])

        errors = found.site.effect_errors(noise_only=False)
        drawn = order < errors.shape[1]  # the first chunk stands for all
        errors, count = errors[:, order[drawn]], max(drawn.sum(), 1)
        moved = self._predicted[drawn] + np.vstack([0 * errors[:1], errors])
        ranks = np.argsort(np.argsort(-moved, axis=1), axis=1)
        self._ranks = (2 * ranks + 1) * len(order) // (2 * count)
        self._errors = errors
        self._scale = repeats * (design_effect * len(order) / count) ** 2

    def of(self, factors: Array) -> Array:
        """(2,): for these `factors` by rank; and the same if no prediction is real."""
        # One slope for all rows. It holds however small the predictions are beside their errors.
        slope = factors @ self._predicted / max(self._predicted @ self._predicted, 1e-12)
        # Each row's own slope, which is steep where many have nearly the same prediction: how the
        # factors move under one draw of the errors, times another draw.
        products = (factors[self._ranks[1:]] - factors[self._ranks[0]]) @ self._errors.T
        local = self._scale * np.mean(products[~np.eye(len(products), dtype=bool)] ** 2)
        return np.asarray(np.maximum(slope**2 * self._noise, local))
