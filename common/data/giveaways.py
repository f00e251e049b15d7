"""Columns that give a binary outcome away, as one measured after treatment can."""

import math
from collections import Counter, defaultdict

# By chance, in one of thousands of values.
_MOST_LIKELY = 1e-9
# A group at low risk may well have no rare event, and is then a confounder to keep.
_COMMONEST = 0.75


def gives_away(pairs: Counter[tuple[str, str]]) -> bool:
    """Whether many rows share a cell and an outcome, given counts of those `pairs`."""
    totals: Counter[str] = Counter()
    fates: dict[str, dict[str, int]] = defaultdict(dict)
    for (cell, outcome), count in pairs.items():
        totals[outcome] += count
        fates[cell][outcome] = count
    return len(totals) == 2 and any(
        count * math.log(totals[outcome] / totals.total()) < math.log(_MOST_LIKELY)
        for fate in fates.values()
        if len(fate) == 1
        for outcome, count in fate.items()
        if totals[outcome] <= _COMMONEST * totals.total()
    )
