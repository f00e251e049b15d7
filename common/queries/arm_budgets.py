"""Three rows behind each weight, in each arm of a study that has more than two.

An effect's gradient, with the baseline's, gives sums over that arm's patients alone, and all the
effects' give the reference's. So the rows of two large arms must not vouch for a small third one.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from causalrff.common.privacy.cells import ROWS_PER_WEIGHT, weight_budgets
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.census import Roster
from causalrff.common.records import Array
from causalrff.common.study.limits import MAX_FILE_ROWS, MAX_SITES

_NO_LIMIT = MAX_FILE_ROWS


@dataclass(frozen=True, eq=False)
class ArmBudgets:
    """How many sums of each arm's outcomes a total may hold."""

    shared: Array  # (arms,): those that any member may lend on
    own: Array  # (members, arms): those that a member's own rows cover, even if it is alone

    @property
    def most(self) -> Array:
        """(members,): for how many sums in every arm each may lend, in one of those ways."""
        return np.asarray(np.maximum(self.own.min(axis=1), self.shared.min()))


@lru_cache(maxsize=2 * MAX_SITES)  # each group's and each site's
def arm_budgets(roster: Roster, members: Members) -> ArmBudgets:
    """Those of the `roster`'s `members`. With two arms, only the rows of both together count."""
    at = list(members)
    has = (roster.arms[at] > 0) & ~roster.silent(members, roster.min_cell)[at, None]
    has &= roster.arms.shape[1] > 2
    each = np.column_stack([weight_budgets(arm) for arm in (roster.recorded[at] * has).T])
    shared = np.min(each, axis=0, where=has, initial=_NO_LIMIT)
    return ArmBudgets(shared, np.where(has, roster.recorded[at] // ROWS_PER_WEIGHT, shared))


def leading_within(part: Array, budgets: Array) -> Array:
    """(...,): how many leading features, each of its `part`, these (..., arms) `budgets` cover."""
    found = np.full(budgets.shape[:-1], len(part))
    for arm in range(1, budgets.shape[-1]):
        places = np.append(np.flatnonzero(part == arm), len(part))
        # An effect's intercept is one sum over the whole arm, which the cell rules cover.
        allowed = np.clip(np.minimum(budgets[..., 0], budgets[..., arm]), 1, None)
        found = np.minimum(found, places[np.minimum(allowed, len(places) - 1)])
    return found
