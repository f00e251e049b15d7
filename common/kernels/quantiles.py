"""Finding a column's quantiles from counts below round values, and choosing knots among them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from causalrff.common.records import Array

_MOST_BINS = 128
_ROWS_PER_BIN = 40  # or a tenth of the rows, if that is fewer
# Rows within this share of the column's spread of one another are as good as tied.
_RESOLUTION = 1e-3
_MOST_PIECES, _MOST_NEW_EDGES = 50, 1000


def first_edges() -> Array:
    """1, 2 and 5 times each power of ten that a value can have, and both sides of zero."""
    sizes = np.array([float(f"{digit}e{power}") for power in range(-12, 16) for digit in (1, 2, 5)])
    return np.concatenate([-sizes[::-1], [0, just_above(0)], sizes])


@dataclass(frozen=True)
class RunningCounts:
    """How many of one column's `rows` are `below` each of some rising `edges`."""

    edges: Array
    below: Array
    rows: int
    min_cell: int

    def with_counts(self, edges: Array, below: Array, rows: int) -> Self:
        """With further `edges`, and how many of the `rows` are `below` them."""
        merged, at = np.unique(np.append(self.edges, edges), return_index=True)
        return type(self)(merged, np.append(self.below, below)[at], rows, self.min_cell)

    @property
    def is_constant(self) -> bool:
        return (
            bool(np.any((np.diff(self.below) == self.rows) & self._ties()))
            and self.rows > self.min_cell
        )

    def has_rows_beyond(self, limits: Array) -> bool:
        """Whether some rows are known to be outside the (low, high) `limits`."""
        low, high = self.below[self.edges <= limits[0]], self.below[self.edges > limits[1]]
        return bool(np.any(low > 0) or np.any(high < self.rows))

    @property
    def spacing(self) -> float:
        """The rows to keep between knots. A tie that holds most rows must not hide the rest."""
        rest = self.rows - np.max(np.diff(self.below) * self._ties(), initial=0)
        return float(max(rest / _MOST_BINS, min(_ROWS_PER_BIN, rest / 10), self.min_cell))

    def finer_edges(self) -> Array:
        """Round values that split each bin with too many rows, or none when all are fine."""
        counts, spacing, found = np.diff(self.below), self.spacing, [np.zeros(0)]
        crowded = np.flatnonzero((counts > 1.5 * spacing) & ~self._ties())
        for at in crowded:
            low, high = self.edges[at : at + 2]
            # Many rows in a bin may be one tie, which each round can only narrow.
            pieces = (
                _MOST_PIECES
                if counts[at] > self.rows / 8 and len(crowded) < 8
                else 3 * counts[at] / spacing
            )
            inner = round_values(low, high, min(pieces, _MOST_PIECES))
            found += [inner, just_above(self.edges[at : at + 1])]
        return np.setdiff1d(np.concatenate(found), self.edges)[:_MOST_NEW_EDGES]

    def knots(self) -> Array:
        """The roundest edges near equal steps in rank, and both sides of each large tie."""
        spacing, counts = self.spacing, np.diff(self.below)
        ties = np.flatnonzero(self._ties() & (counts >= spacing))
        chosen = {*ties, *(ties + 1)}
        usable = self._usable()
        usable = usable[~np.isin(self.below[usable], self.below[sorted(chosen)])]
        # Each step in rank takes the roundest of the edges that are nearest to it.
        steps = round(self.rows / spacing)
        ranks = self.below[usable] * steps / max(self.rows, 1)
        step = np.rint(ranks)
        order = np.lexsort((np.abs(ranks - step), -_roundness(self.edges[usable]), step))
        taken, first = np.unique(step[order], return_index=True)
        chosen |= set(usable[order[first[(taken > 0) & (taken < steps)]]])
        if chosen:
            # Past a tie at either end, the next knot says how far off the other rows lie.
            low, high = self.below[min(chosen)], self.below[max(chosen)]
            chosen |= {np.searchsorted(self.below, low)} if low and min(chosen) in ties else set()
            beyond = high < self.rows and max(chosen) - 1 in ties
            chosen |= {np.searchsorted(self.below, high, "right") - 1} if beyond else set()
        # Where few rows lie between two knots, a tie's is the one to keep.
        kept, ranks = [], np.array([0, self.rows])
        for at in sorted(chosen, key=lambda at: (at not in ties and at - 1 not in ties, at)):
            if not np.any(
                (ranks != self.below[at]) & (np.abs(ranks - self.below[at]) < self.min_cell)
            ):
                kept.append(at)
                ranks = np.append(ranks, self.below[at])
        return np.asarray(self.edges[sorted(kept)])

    def _spread(self) -> float:
        """The least that the middle four fifths of the rows are known to span."""
        low, high = np.searchsorted(self.below, [0.1 * self.rows, 0.9 * self.rows], "right")
        return float(max(self.edges[high - 1] - self.edges[low], 0)) if low < high else 0.0

    def _ties(self) -> Array:
        """(bins,): which are too narrow to split."""
        least = np.maximum(
            _RESOLUTION * self._spread() * self._isolated(), 1e-9 * np.abs(self.edges[:-1]) + 1e-300
        )
        return np.asarray(np.diff(self.edges) <= least)

    def _isolated(self) -> Array:
        """(bins,): whether each has more rows than its neighbours together, as a tie has."""
        counts = np.pad(np.diff(self.below), 1)
        return np.asarray(counts[1:-1] > 2 * (counts[:-2] + counts[2:]))

    def _usable(self) -> Array:
        """The edges that may be knots. Far into an empty stretch, one would stretch the scale."""
        first = np.searchsorted(self.below, self.below)
        last = np.searchsorted(self.below, self.below, "right") - 1
        inner = np.where(self.below > self.rows / 2, first, last)
        near = np.abs(self.edges - self.edges[inner]) <= self._spread() / 2
        return np.flatnonzero(
            near & (np.minimum(self.below, self.rows - self.below) >= self.min_cell)
        )


def just_above(values: Array | float) -> Array:
    """The least edges that have these `values` below them."""
    # Not a subnormal, which some processors are set to read as zero.
    return np.asarray(np.where(np.equal(values, 0), 1e-300, np.nextafter(values, np.inf)))


def round_values(low: float, high: float, pieces: float) -> Array:
    """The multiples, between `low` and `high`, of the largest round step for the `pieces`."""
    width = max((high - low) / pieces, 1e-15 * abs(high), 1e-30) * (1 + 1e-9)
    power = math.floor(math.log10(width))
    digit = max(each for each in (1, 2, 5) if each == 1 or each * 10.0**power <= width)
    step = digit * 10.0**power
    multiples = range(math.floor(low / step), math.ceil(high / step) + 1)
    # Parsed, so that 0.3 is the very number that a file's 0.3 is.
    values = np.array([float(f"{digit * each}e{power}") for each in multiples])
    return np.asarray(values[(values > low) & (values < high)])


def _roundness(values: Array) -> Array:
    """The logarithm of the largest 1, 2 or 5 times a power of ten that divides each of `values`."""
    found = np.where(values == 0, np.inf, -np.inf)
    leading = np.floor(np.log10(np.maximum(np.abs(values), 1e-200)))
    for digits in range(9, -1, -1):
        for digit in (1, 2, 5):
            step = digit * 10.0 ** (leading - digits)
            whole = np.rint(values / step)
            divides = (np.abs(values / step - whole) < 1e-5) & (whole != 0)
            found[divides] = np.log10(step[divides])
    # The number just above a round one would seem round too.
    return np.where(np.diff(values, prepend=-np.inf) <= 1e-12 * np.abs(values), -np.inf, found)
