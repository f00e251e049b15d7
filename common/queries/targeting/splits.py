"""The splits that a rule may use, and the leaves that one or two of them make."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from causalrff.common.kernels.inputs import VALUE
from causalrff.common.privacy.cells import weight_budgets
from causalrff.common.queries.base import Checked, Witness
from causalrff.common.queries.scoring.score import Scoring
from causalrff.common.records import Array, expect, expect_whole

# The median first, so that a small study tries every covariate before it tries any of them twice.
_QUANTILES = np.array([4, 2, 6, 1, 3, 5, 7]) / 8
_SUMS_FOR_A_SPLIT = 3  # one at the root, and one on each side of the first split


class Split(NamedTuple):
    covariate: int
    value: float  # the least value above it, or else the code of a level
    is_level: bool

    def holds(self, covariates: Array, at: Array) -> Array:
        """For the `covariates` `at` some places. It does not hold for a missing value."""
        column = covariates[at, self.covariate]
        return np.asarray(column == self.value if self.is_level else column >= self.value)


def split_budgets(scoring: Scoring) -> Array:
    """(sites,): how many splits each may try under a `scoring`, on half of its rows."""
    rows = scoring.basis.layout.roster.recorded.sum(axis=1) * scoring.roles.compared
    return weight_budgets(rows // 2) // _SUMS_FOR_A_SPLIT


@lru_cache(maxsize=4)
def candidate_splits(scoring: Scoring) -> list[Split]:
    """Those under a `scoring`. They follow from the covariates alone, and no outcome."""
    inputs, found = scoring.basis.layout.inputs, []
    common = np.flatnonzero(~scoring.basis.shared.clearance.rare_inputs).tolist()
    for quantile in _QUANTILES:
        for at in common:
            covariate, code = int(inputs.covariate[at]), int(inputs.code[at])
            if code >= 0:
                found.append(Split(covariate, code, True))
            elif code == VALUE and len((scale := inputs.scale_of(at)).knots):
                nearest = np.argmin(np.abs(scale.score(scale.knots) - ndtri(quantile)))
                found.append(Split(covariate, float(scale.knots[nearest]), False))
    return list(dict.fromkeys(found))[: split_budgets(scoring).max()]


@dataclass(frozen=True, eq=False)
class Tree(Checked):
    """Up to two splits. The first makes leaves 0 and 1, and the second cuts leaf 2 from one."""

    scoring: Scoring
    splits: Array  # (0 to 2,): places among the `candidate_splits`
    cut_from: Array  # (): the leaf that any second split divides

    @property
    def leaves(self) -> int:
        return len(self.splits) + 1

    def conditions(self) -> list[list[tuple[Split, bool]]]:
        """For each leaf, the splits on the way to it, and whether each holds there."""
        candidates = candidate_splits(self.scoring)
        found: list[list[tuple[Split, bool]]] = [[]]
        for at, leaf in zip(self.splits, (0, int(self.cut_from)), strict=False):
            found.append([*found[leaf], (candidates[at], True)])
            found[leaf].append((candidates[at], False))
        return found

    def members(self, covariates: Array, at: Array) -> Array:
        """(leaves, rows): who is in each, of those with the `covariates` `at` some places."""
        found = np.ones((self.leaves, len(at)), bool)
        for inside, conditions in zip(found, self.conditions(), strict=True):
            for split, holds in conditions:
                inside &= split.holds(covariates, at) == holds
        return found

    def check(self, site: Witness) -> None:
        count = len(candidate_splits(self.scoring))
        expect_whole("splits", self.splits, 0, max(count - 1, 0), range(3))
        expect(count or not len(self.splits), "there is no split to choose")
        expect_whole("cut_from", self.cut_from, 0, 1)
        if len(self.splits):
            site.commit("first split", self.splits[:1].astype(np.int64).tobytes())
