"""From summed scores to the arms' means and their covariance. Every estimand shares this."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalrff.common.records import Array, Record, Shapes, symmetric, triangle, triangle_size


def bias_covariance(bounds: Array) -> Array:
    """The mean square of the arms' biases, which may be anywhere from none to their `bounds`."""
    return np.asarray(np.outer(bounds, bounds) / 3)


@dataclass(frozen=True, eq=False)
class ScoreMoments(Record):
    """Sums of `RowScores.columns`, and of their products. Both add up over sites."""

    sums: Array  # (..., 2·arms)
    products: Array  # (..., triangle), over independent units: rows, or else clusters

    @staticmethod
    def shapes(arms: int, *leading: int) -> Shapes:
        """Those of its arrays, for so many `arms` after the `leading` axes."""
        return {"sums": (*leading, 2 * arms), "products": (*leading, triangle_size(2 * arms))}

    def __getitem__(self, at: Any) -> "ScoreMoments":
        return ScoreMoments(self.sums[at], self.products[at])

    def __sub__(self, other: "ScoreMoments") -> "ScoreMoments":
        return ScoreMoments(self.sums - other.sums, self.products - other.products)

    def centred(self, units: int) -> "ScoreMoments":
        """With products about the mean of a site's `units`, since its size is not left to chance.

        A lone unit keeps its square. Its distance from the whole study's mean is then its error.
        """
        if units < 2:
            return self
        square = triangle(self.sums[..., :, None] * self.sums[..., None, :])
        return ScoreMoments(self.sums, (self.products - square / units) * units / (units - 1))

    def scaled(self, factors: Array) -> "ScoreMoments":
        """With each column times its one of the (..., 2·arms) `factors`."""
        squares = triangle(factors[..., :, None] * factors[..., None, :])
        return ScoreMoments(self.sums * factors, self.products * squares)

    def last(self, arms: int) -> "ScoreMoments":
        """Those of so many last `arms` alone, for no leading axes."""
        at = np.arange(len(self.sums)).reshape(2, -1)[:, -arms:].ravel()
        return ScoreMoments(self.sums[at], triangle(symmetric(self.products)[np.ix_(at, at)]))

    def differences(self) -> "ScoreMoments":
        """With the first arm's value taken off every arm's. Effects are kept, and means are not."""
        arms = self.sums.shape[-1] // 2
        change = np.eye(2 * arms)
        change[arms:, arms] -= 1
        products = change @ symmetric(self.products) @ change.T
        return ScoreMoments(self.sums @ change.T, triangle(products))

    def solve(self) -> tuple[Array, Array]:
        """The (arms,) means and their (arms, arms) sandwich covariance, for no leading axes."""
        weight, value = np.split(self.sums, 2)
        weight = np.where(weight > 0, weight, 1)
        means = value / weight
        slopes = np.hstack([np.diag(-means / weight), np.diag(1 / weight)])
        return means, slopes @ symmetric(self.products) @ slopes.T
