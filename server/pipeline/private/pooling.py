"""Transfer between sites, as far as their noisy weights support it.

For each feature, site s has the weight β_s = common + own_s. That is the transfer kernel with one
factor for all pairs: noise leaves too little evidence for a factor for each pair.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causalrff.common.records import Array

_GRID = np.geomspace(0.003, 4, 24)  # standard deviations, in units of the expected one
OWN_SCALE = 0.5


@dataclass(frozen=True)
class Pooling:
    """The prior for one group of features. Tables are (..., sites, features)."""

    common: float  # variances
    own: float
    looseness: float = 1.0  # `mean` takes the common variance for this many times what it is

    @classmethod
    def learn(cls, seen: Array, variance: Array, expected: float, transfer: str) -> Self:
        """Posterior means, so that a difference which the noise could hide still counts."""
        grids = {"common": (expected * _GRID) ** 2, "own": (OWN_SCALE * expected * _GRID) ** 2}
        if transfer == "none":
            grids = {"common": np.zeros(1), "own": grids["common"]}
        elif transfer == "pooled" or len(seen) == 1:
            grids["own"] = np.zeros(1)
        common = grids["common"][:, None]
        precision = 1 / (variance + grids["own"][:, None, None])  # (own, sites, features)
        growth = 1 + common * precision.sum(axis=1, keepdims=True)  # (own, common, features)
        pooled = np.sum(precision * seen, axis=1, keepdims=True)
        alone = np.sum(np.log(precision) - precision * seen**2, axis=(1, 2))
        logs = 0.5 * (alone[:, None] + np.sum(common * pooled**2 / growth - np.log(growth), axis=2))
        # Half-Cauchy priors on both standard deviations, on a logarithmic grid.
        prior = _GRID / (1 + _GRID**2)
        weights = np.exp(logs - logs.max()) * np.outer(prior[: len(logs)], prior[: len(common)])
        weights /= weights.sum()
        own_sd = weights.sum(axis=1) @ np.sqrt(grids["own"])
        return cls(float(weights.sum(axis=0) @ np.sqrt(grids["common"])) ** 2, float(own_sd) ** 2)

    def mean(self, seen: Array, variance: Array) -> Array:
        """The posterior mean of the weights, given that they were seen with this variance."""
        precision = 1 / (variance + self.own)
        pooled = np.sum(precision * seen, axis=-2, keepdims=True)
        prior = self.looseness * self.common
        common = prior * pooled / (1 + prior * precision.sum(axis=0))
        return np.asarray(common + self.own * precision * (seen - common))

    def shrinkage(self, normals: Array, variance: Array) -> Array:
        """The bias of `mean` for weights drawn from the prior, by (..., 1 + sites, features)."""
        weights = self.common**0.5 * normals[..., :1, :] + self.own**0.5 * normals[..., 1:, :]
        return np.asarray(self.mean(weights, variance) - weights)

    @property
    def own_share(self) -> float:
        return self.own / (self.own + self.common)

    def as_apart_as(self, other: "Pooling") -> "Pooling":
        """The same total variance, with at least the other's share of it each site's own."""
        total, share = self.own + self.common, max(self.own_share, other.own_share)
        return Pooling((1 - share) * total, share * total)

    def factor(self, sites: int) -> float:
        """The λ at which a site's own part, (1 − λ)² / (1 + (sites − 1)·λ²), has this share."""
        own = self.own_share
        return float((1 - own) / (1 + np.sqrt(own * (1 + (sites - 1) * (1 - own)))))
