"""The cell rules: no sum over a few patients, and three rows behind each weight."""

import numpy as np
from numpy.typing import ArrayLike

from causalrff.common.records import Array

LEAST_MIN_CELL = 5
"""Models are fitted as if `min_cell` were at least the default policy's, whatever a policy says.
So a rehearsal without a policy gives what a real run would."""

ROWS_PER_WEIGHT = 3  # as DataSHIELD's default

# What a site sends in place of a count of its own.
FEW, ALL_BUT_FEW = -1, -2

_REACH = 2.5  # as a rank scale's fence: times the way from the median to the outer few values
_VEIL = 2**29  # a thousand sites' terms then stay under the 2⁴⁰ that a quoted total may reach


def is_small(counts: ArrayLike, min_cell: int) -> Array:
    """Which `counts` are from 1 to `min_cell` − 1. Zero describes nobody."""
    return np.asarray(np.greater(counts, 0) & np.less(counts, min_cell))


def coded(counts: Array, among: ArrayLike, min_cell: int) -> Array:
    """`counts`, with a code for any that is under `min_cell`, or leaves so few `among` its rows."""
    rest = np.where(is_small(among - counts, min_cell) & (counts > 0), ALL_BUT_FEW, counts)
    return np.where(is_small(counts, min_cell), FEW, rest).astype(np.int64)


def blurred(counts: ArrayLike, min_cell: int) -> Array:
    """`counts` that are to be added up, with half of `min_cell` for any that is small."""
    return np.where(is_small(counts, min_cell), min_cell / 2, counts)


def coarsened(below: Array, rows: int, min_cell: int) -> tuple[Array, int]:
    """Running counts `below`, and their total of `rows`, such that no difference is small."""
    if min_cell < 2:
        return below, rows
    total = rows // min_cell * min_cell
    rounded = np.minimum(below // min_cell * min_cell, max(total - min_cell, 0))
    return np.where(below > rows - min_cell, total, rounded), total


def rounded_at_random(counts: Array, min_cell: int, random: np.random.Generator) -> Array:
    """Each of `counts`, up or down to a multiple of `min_cell`, and right on average.

    One secret `random` offset serves their running sums, so that their total pins none down.
    """
    if min_cell < 2:
        return counts
    running = (np.cumsum(counts) + random.integers(min_cell)) // min_cell * min_cell
    return np.asarray(np.diff(running, prepend=0))


def padded(cell: Array, arm: Array, order: Array, min_cell: int) -> Array:
    """A `cell` of rows, with others of the same `arm` added wherever it has under `min_cell`.

    They are the first in a secret `order`. So two sums that differ by this cell single out nobody.
    """
    cell = cell.copy()
    for value in np.unique(arm[cell]):
        same = arm == value
        if (lacking := min_cell - np.sum(cell & same)) > 0:
            cell[order[(same & ~cell)[order]][:lacking]] = True
    return cell


def pulled_in(values: Array, min_cell: int) -> Array:
    """`values`, with none far beyond the `min_cell`-th from its end, so that no few stand out.

    Where fewer than that differ from the median, all become the median.
    """
    ordered, median = np.sort(values), np.median(values)
    ends = ordered[[min(min_cell, len(values)) - 1, -min(min_cell, len(values))]]
    low, high = median + _REACH * (ends - median)
    return np.asarray(np.clip(values, min(low, median), max(high, median)))


def weight_budgets(rows: Array) -> Array:
    """How many weights each site of a total may send gradients for, given their `rows`.

    That many are covered by the site's own rows, or by the rows that are left when any one site
    takes its own term off the total.
    """
    return np.asarray(np.maximum(rows, rows.sum() - rows.max()) // ROWS_PER_WEIGHT)


def veiled(counts: Array, min_cell: int, random: np.random.Generator) -> Array:
    """`counts` to be added up, of which only a total under `min_cell` needs to be known.

    Each from `min_cell` up gains a secret `random` number, which hides every site's term.
    """
    return np.asarray(counts + (counts >= min_cell) * random.integers(_VEIL, size=counts.shape))


def compared_pairs(kinds: Array, families: Array, judged: int) -> tuple[Array, Array]:
    """The pairs of cells whose sums could be subtracted: each one's later cell, and its earlier.

    Args:
        kinds: (cells,). Only sums of one kind can be subtracted from one another. A negative kind
            has no complement, and is judged by its size alone.
        families: (cells,). Cells of one family are not compared, since their query hides the rest.
        judged: How many of the last cells are to be judged.
    """
    first = len(kinds) - judged
    alike = np.equal.outer(kinds[first:], kinds) & (kinds >= 0)
    alike &= np.not_equal.outer(families[first:], families)
    later, earlier = np.nonzero(np.tril(alike, first - 1))
    return later + first, earlier


def exposing(
    sizes: Array, differences: Array, kinds: Array, pairs: tuple[Array, Array], min_cell: int
) -> Array:
    """(cells,): which would expose a few patients, alone or beside an earlier cell.

    Args:
        sizes: (tables, 1 + cells): the rows in each cell, after all the rows. Each table, such as
            one arm's, is judged by itself.
        differences: (tables, 2, pairs): the rows in just one cell of each pair, and the other rows.
        kinds: (cells,), as for `compared_pairs`.
        pairs: What `compared_pairs` gave.
        min_cell: The least size of a cell.
    """
    found = is_small(sizes[:, 1:], min_cell).any(axis=0)
    found |= is_small(sizes[:, :1] - sizes[:, 1:], min_cell).any(axis=0) & (kinds >= 0)
    close = is_small(differences, min_cell).any(axis=(0, 1))
    for later, earlier in zip(pairs[0][close], pairs[1][close], strict=True):
        found[later] |= not found[earlier]
    return np.asarray(found)
