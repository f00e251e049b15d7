"""Learn how alike the sites are, from the evidence in their probes."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import Bounds, minimize

from causalrff.common.models.heads import Head
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.models.transfer import mixing_matrix, uniform_factors
from causalrff.common.records import Array, Record

# A factor's logit is a level common to all pairs of sites plus the pair's own departure. So every
# pair's evidence says whether the federation is alike as a whole, which small sites need. The
# level leans towards alike, because a small site's probe overstates its evidence of difference.
LOGIT_CENTRE = 4.0
COMMON_SD = 2.0
PAIR_SD = 1.0
SPREAD_SD = 1.0
# With more sites than this, a factor for each pair overfits, so all pairs share one.
MAX_PAIRWISE_SITES = 40


@dataclass(frozen=True)
class Group:
    """Features that share a prior variance."""

    span: slice
    in_baseline: bool
    is_intercept: bool

    @property
    def table(self) -> int:
        """Which factors it uses. The level has its own, or a mere shift would stop transfer."""
        return int(self.in_baseline and self.is_intercept)


@dataclass(frozen=True, eq=False)
class Transfer(Record):
    """One head's prior over the sites' weights, and what preconditions its fit."""

    factors: Array  # (2, sites, sites): the main ones, and those of the baseline's level
    spreads: Array  # (groups,): c, the factor on each group's prior variance
    curvature: Array  # (sites, features)


def feature_groups(head: Head, drawn: int) -> list[Group]:
    """In each part: the intercept, the leading directions, and the rest.

    The leading ones hold the linear terms and learned waves. All the rows then decide how much the
    rest matters, where tuning saw only a sample.
    """
    size, (inputs, frequencies) = int(head.baseline_size), head.frequencies.shape
    cuts = sorted({0, 1, min(size, 1 + inputs + 2 * (frequencies - drawn)), size})
    return [
        Group(slice(part + start, part + stop), in_baseline=part == 0, is_intercept=start == 0)
        for part in range(0, head.size, size)
        for start, stop in pairwise(cuts)
    ]


def factorise(table: Array) -> tuple[Array, Array]:
    """A (sites, features) table as each site's total times each feature's share."""
    return table.sum(axis=1), table.sum(axis=0) / max(table.sum(), 1e-300)


class TransferEvidence:
    """Minus the log posterior of the factors' logits and the groups' log spreads.

    For each feature, a site's probe amounts to one observation z of its weight with precision h, so
    across sites √h∘z ~ N(0, I + c·√h ΛΛᵀ √h).
    """

    def __init__(self, groups: list[Group], mean: Array, variance: Array, transfer: str) -> None:
        self._groups = groups
        self._sites = len(mean)
        self._fixed = {"learned": None, "pooled": 1.0, "none": 0.0}[transfer]
        self._precision = np.maximum(1 / variance - 1, 0)
        self._observed = mean / np.sqrt(np.maximum(variance * (1 - variance), 1e-14))
        self._pairwise = self._fixed is None and 1 < self._sites <= MAX_PAIRWISE_SITES
        self._pairs = np.triu_indices(self._sites, 1)
        self._logits = len(self._pairs[0]) if self._pairwise else 1
        self._free = np.array([not group.is_intercept for group in groups])
        sizes = [2 * self._logits, self._free.sum()]
        self.centre = np.repeat([LOGIT_CENTRE, 0.0], sizes)
        self.sd = np.repeat([np.hypot(COMMON_SD, PAIR_SD), SPREAD_SD], sizes)

    def unpack(self, point: Array) -> tuple[Array, Array]:
        """(2, logits) factors, and (groups,) spreads."""
        spreads = np.ones(len(self._groups))
        spreads[self._free] = np.exp(point[2 * self._logits :])
        factors = sigmoid(point[: 2 * self._logits].reshape(2, -1))
        return factors if self._fixed is None else np.full_like(factors, self._fixed), spreads

    def table(self, factors: Array) -> Array:
        table = uniform_factors(self._sites, 0.0)
        table[self._pairs] = table.T[self._pairs] = factors
        return table

    def __call__(self, point: Array) -> tuple[float, Array]:
        factors, spreads = self.unpack(point)
        by_prior = self._prior_slope(point - self.centre)
        loss = 0.5 * (point - self.centre) @ by_prior
        by_factor, by_spread = np.zeros_like(factors), np.zeros_like(spreads)
        evidence = self._pairwise_evidence if self._pairwise else self._shared_evidence
        for index, group in enumerate(self._groups):
            value, slope, by_spread[index] = evidence(
                self._observed[:, group.span],
                spreads[index] * self._precision[:, group.span],
                factors[group.table],
            )
            loss += value
            by_factor[group.table] += slope
        by_logit = by_factor * factors * (1 - factors)
        return float(loss), np.append(by_logit, by_spread[self._free]) + by_prior

    def _prior_slope(self, offset: Array) -> Array:
        """The prior's precision matrix times the offset from its centre."""
        logits, spreads = offset[: 2 * self._logits].reshape(2, -1), offset[2 * self._logits :]
        common = logits.sum(axis=1, keepdims=True) / (self._logits + (PAIR_SD / COMMON_SD) ** 2)
        return np.append((logits - common) / PAIR_SD**2, spreads / SPREAD_SD**2)

    def _pairwise_evidence(
        self, observed: Array, precision: Array, factors: Array
    ) -> tuple[float, Array, float]:
        """The loss and its slopes in the factors and log c, from one eigendecomposition."""
        table = self.table(factors)
        mixing = mixing_matrix(table)
        totals, shares = factorise(precision)
        scaled = np.sqrt(totals)[:, None] * mixing
        values, axes = np.linalg.eigh(scaled @ scaled.T)
        variances = 1 + np.outer(np.maximum(values, 0), shares)
        rotated = axes.T @ observed
        solved = rotated / variances
        loss = 0.5 * np.sum(rotated * solved + np.log(variances))
        inner = np.diag(np.sum(shares / variances, axis=1)) - (solved * shares) @ solved.T
        by_mixing = np.sqrt(totals)[:, None] * (axes @ inner @ axes.T @ scaled)
        along = np.sum(by_mixing * mixing, axis=1, keepdims=True)
        by_table = (by_mixing - along * mixing) / np.linalg.norm(table, axis=1, keepdims=True)
        return loss, (by_table + by_table.T)[self._pairs], 0.5 * along.sum()

    def _shared_evidence(
        self, observed: Array, precision: Array, factors: Array
    ) -> tuple[float, Array, float]:
        """The same for one factor. Then ΛΛᵀ = (1 − ρ)·I + ρ·11ᵀ, which inverts in closed form."""
        factor, others = factors[0], self._sites - 1
        length = 1 + others * factor**2
        own = (1 - factor) ** 2 / length
        common, root = 1 - own, np.sqrt(precision)
        diagonal = 1 + own * precision
        information = np.sum(precision / diagonal, axis=0)
        pooled = np.sum(root * observed / diagonal, axis=0)
        gain = common / (1 + common * information)
        solved = (observed - gain * pooled * root) / diagonal
        loss = np.sum(observed * solved + np.log(diagonal)) + np.log1p(common * information).sum()
        inverse = (1 - gain * precision / diagonal) / diagonal
        by_own = np.sum(precision * (inverse - solved**2))
        by_common = np.sum(information * (1 - gain * information) - np.sum(root * solved, 0) ** 2)
        own_slope = -2 * (1 - factor) * (1 + others * factor) / length**2
        slope = np.array([(by_own - by_common) * own_slope])
        return 0.5 * loss, 0.5 * slope, 0.5 * (own * by_own + common * by_common)


def learn_transfer(evidence: TransferEvidence, curvature: Array) -> Transfer:
    centre, sd = evidence.centre, evidence.sd
    bounds = Bounds(centre - 4 * sd, centre + 4 * sd)
    # From factors of a half. Near one the evidence is flat, and unlike sites get stuck there.
    start = np.zeros_like(centre)
    found = minimize(
        evidence, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 200}
    )
    factors, spreads = evidence.unpack(found.x)
    return Transfer(np.array([evidence.table(row) for row in factors]), spreads, curvature)
