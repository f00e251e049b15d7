"""Values that lie far from a column's others, as a code such as 999 does."""

from typing import NamedTuple

import numpy as np

from causalrff.common.records import Array

# The usual codes for unknown, refused and not applicable: 97 to 99, 666 to 999, and so on.
_CODES = [9.0, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_CODES += [10.0**digits - below for digits in range(2, 10) for below in (1, 2, 3, 4)]
_CODES += [float(digit * digits) for digit in "678" for digits in range(2, 10)]
_CODES += [-1.0, -7.0, -8.0, *(-code for code in _CODES)]
_LEAST_OTHERS = 10  # fewer rows do not show where a column's values lie


class Stray(NamedTuple):
    """A far-off `value`, how many `rows` have it, and the others' range."""

    value: float
    rows: int
    low: float
    high: float

    def __str__(self) -> str:
        if self.low == self.value:
            return f"{self.value:.10g} is the only value"
        return f"{self.value:.10g} lies far from the other values ({self.low:g} to {self.high:g})"


def stray_values(column: Array) -> list[Stray]:
    """The far-off values of `column`, in which NaN is a missing value.

    A value that looks like a code need only stand apart. Any other must be ten ranges away, and
    not be zero or the commonest: those are floors and caps, such as no earnings, or day 180.
    """
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    coded = np.isin(values, _CODES)
    others, weights = values[~coded], counts[~coded]
    if len(values) == 1 and coded[0] and not -9 < values[0] < 99 and counts[0] >= _LEAST_OTHERS:
        return [Stray(float(values[0]), int(counts[0]), float(values[0]), float(values[0]))]
    if len(others) < 2 or weights.sum() < _LEAST_OTHERS:
        return []
    # Without the outer hundredths, so that one slip of the pen cannot hide a code.
    low, high = others[np.searchsorted(weights.cumsum() / weights.sum(), [0.01, 0.99])]
    found = []
    for value, rows in zip(values[coded], counts[coded], strict=True):
        distance = np.abs(others - value).min()
        apart = distance >= max((high - low) / 2, abs(value) / 4, 3) and not low <= value <= high
        # −1 could be a change of one, unless no other value is near zero.
        negative = value < 0 <= others[0] and others[0] - value > 3
        # A short code is also an ordinary count or score, so it needs more rows. 9 may not be most.
        least = 5 if abs(value) < 10 else 3 if abs(value) < 99.5 else 1
        enough = rows >= least and (value != 9 or rows < weights.sum())
        if (enough and (apart or negative)) or (negative and weights.sum() >= 2 * _LEAST_OTHERS):
            found.append(Stray(float(value), int(rows), float(others[0]), float(others[-1])))
    for end, rest in ((0, others[1:]), (-1, others[:-1])):
        value, rows = others[end], weights[end]
        far = np.abs(rest - value).min() > 10 * (rest[-1] - rest[0])
        if far and value != 0 and len(rest) >= _LEAST_OTHERS and 2 * rows < weights.sum():
            found.append(Stray(float(value), int(rows), float(rest[0]), float(rest[-1])))
    return found


def looks_like_code(value: float) -> bool:
    """Whether `value` is one of the usual codes for unknown."""
    return value in _CODES
