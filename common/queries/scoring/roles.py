"""Which sites are in the totals, and which also give figures of their own.

Every site works this out from the roster, so no coordinator can choose it. The totals less all the
own figures must hide any small cell, even from one of the sites that are left.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from causalrff.common.privacy.cells import is_small
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.census import FEW_EVENTS, Roster
from causalrff.common.queries.describe import Basis
from causalrff.common.records import Array

_COVERING_SITES = 2  # one to hide a few events, and another in case that one tells


@dataclass(frozen=True, eq=False)
class Roles:
    """Each array is (sites,)."""

    min_cell: int  # the largest in any site's policy
    scored: Array  # those in the crude and the model's averages, and in the baseline table
    compared: Array  # those of them in the doubly robust averages
    reporting: Array  # those of them that give their own averages
    guarded: Array  # those whose own averages are only adjusted differences, which count no event
    total_guarded: bool  # whether the same holds for the total


@lru_cache(maxsize=4)  # sites in one process work it out once
def roles(basis: Basis, apart: Members = ()) -> Roles:
    """Those under a `basis`, if the sites `apart` cannot compare their arms."""
    roster = basis.layout.roster
    min_cell = roster.reporting_min_cell
    scored = ~roster.silent(roster.everybody, min_cell)
    compared = scored & roster.comparable & ~np.isin(roster.everybody, apart)
    # Such a site's effect would be only what it borrowed, with no error to show for it.
    if (compared & ~roster.lacks_outcomes).any():
        compared &= ~roster.lacks_outcomes
    compared &= ~_exposed(roster, compared)
    strata = [compared, scored & ~compared]
    strata += [scored & roster.has_every_arm, scored & ~roster.has_every_arm]
    # The totals are by arm, so a site is hidden only by those that have its arms.
    strata += [scored & has for has in (roster.arms > 0).T]
    by_size = np.argsort(roster.rows, kind="stable")

    hidden = scored & is_small(roster.arms, min_cell).any(axis=1)
    for stratum in strata:
        for site in by_size[(stratum & ~hidden)[by_size]]:
            exposed = _exposed(roster, hidden & stratum)
            if not exposed.any():
                break
            hidden[site] = (roster.arms[site] * roster.arms[exposed]).any()

    few, total_guarded = roster.few_events == FEW_EVENTS, basis.shared.clearance.few_events
    total_guarded &= min_cell > 1
    guarded = few | hidden | total_guarded
    for stratum in strata:
        if (stratum & few).any():
            able = stratum & (roster.few_events == 0)
            in_turn = by_size[np.argsort(~guarded[by_size], kind="stable")]
            guarded[in_turn[able[in_turn]][:_COVERING_SITES]] = True
    if roster.across_sites:  # where a site's difference is one arm's mean, and counts its events
        hidden = hidden | guarded
    return Roles(min_cell, scored, compared, scored & ~hidden, guarded, total_guarded)


def _exposed(roster: Roster, among: Array) -> Array:
    members = tuple(np.flatnonzero(among).tolist())
    return np.asarray(among & roster.silent(members, roster.reporting_min_cell))
