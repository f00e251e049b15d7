"""Which of a site's rows each further outcome uses. No two such sets differ by a few rows."""

import hashlib
from dataclasses import dataclass

import numpy as np

from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.rows import Rows, row_hashes
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.records import Array
from causalrff.common.study.blind import blind_cohort
from causalrff.common.study.cohort import CENSORED, FOLLOWED, Cohort

# As for the plan's own outcome: an arm needs one patient at the horizon for every 50 who were
# censored, unless so few were that its risk is known to 5 points whatever befell them.
_CENSORED_FOR_EACH, _HARMLESS_CENSORING = 50, 0.05


@dataclass(frozen=True, eq=False)
class UsedRows:
    """Each is (rows,), in the cohort's order."""

    complete: Array  # those that have every covariate whose gaps would confound
    primary: Array  # those behind the plan's own outcome
    further: tuple[Array, ...]  # for each of `Study.further`; none, if the site is left out of it


def used_rows(rows: Rows, request: ScoreRequest) -> UsedRows:
    """Those of a site's `rows`, under the fit and the roles in a `request`."""
    return rows.latest("used rows", request.digest, lambda: _used_rows(rows, request))


def _used_rows(rows: Rows, request: ScoreRequest) -> UsedRows:
    nobody, outcomes = np.zeros(rows.count, bool), rows.cohort.further
    if not request.scoring.roles.compared[rows.place]:
        return UsedRows(nobody, nobody, (nobody,) * len(outcomes))
    site, complete = request.at_home(rows)[0], nobody.copy()
    for chunk in map(site.chunk, range(rows.chunks)):
        complete[chunk.at] = chunk.complete
    arm, min_cell = rows.cohort.treatment.astype(int), site.layout.roster.min_cell
    orders, recorded = _secret_orders(rows), ~np.isnan(rows.cohort.outcome)

    # A blinded study's first step knows of no incomplete row, so these are its sets too.
    sets = [nobody, ~nobody, recorded]
    for each, order in zip(outcomes, orders, strict=True):
        sets.append(kept_apart(~np.isnan(each.outcome), sets, arm, order, min_cell))
    first, further = sets[3:], []
    sets += [complete, complete & recorded]
    for each, used, order in zip(outcomes, first, orders, strict=True):
        if not complete.all():
            sets.append(used := kept_apart(used & complete, sets, arm, order, min_cell))
        further.append(used & can_compare(each, used, len(rows.arms), min_cell))
    return UsedRows(complete, site.has_outcome & complete, tuple(further))


def kept_apart(used: Array, others: list[Array], arm: Array, order: Array, min_cell: int) -> Array:
    """The `used` rows, less as many as make them differ from no other set by a few in an arm.

    Args:
        used: (rows,).
        others: The other sets, each (rows,). With the empty one among them, this one is not small.
        arm: (rows,).
        order: A secret one, in which rows are dropped.
        min_cell: The least size of a difference.
    """
    used, table = used.copy(), np.array(others)
    for value in np.unique(arm):
        same = arm == value
        apart = np.sum((table != used) & same, axis=1)
        for row in order[(used & same)[order]]:
            if not is_small(apart, min_cell).any():
                break
            used[row] = False
            apart += np.where(table[:, row], 1, -1)
    return used


def _secret_orders(rows: Rows) -> list[Array]:
    """One for each further outcome. Unblinding changes none, since it only breaks ties."""
    blind = blind_cohort(rows.cohort, rows.study)
    keys = [row_hashes(each, np.float32) for each in (*blind.further, blind)]
    clusters = [] if blind.cluster is None else [blind.cluster]
    order = np.lexsort((np.argsort(rows.shuffled), *clusters, *keys))
    secret = int.from_bytes(hashlib.sha256(keys[-1][order].data).digest())
    places = range(len(rows.cohort.further))
    return [np.random.default_rng([secret, at]).permutation(order) for at in places]


def can_compare(outcome: Cohort, used: Array, arms: int, min_cell: int) -> bool:
    """Whether each of the `arms` has `min_cell` `used` rows of an `outcome`, up to any horizon.

    Past a site's own follow-up, it has no hazard to go by.
    """
    arm = outcome.treatment.astype(int)
    enough = bool(np.bincount(arm[used], minlength=arms).min() >= min_cell)
    if not enough or outcome.ending is None:
        return enough
    rows, censored, followed = (
        np.bincount(arm[used & each], minlength=arms)
        for each in (used, outcome.ending == CENSORED, outcome.ending == FOLLOWED)
    )
    harmless = censored <= _HARMLESS_CENSORING * rows
    return bool(np.all(harmless | (followed * _CENSORED_FOR_EACH >= censored)))
