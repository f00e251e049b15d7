"""Arithmetic without rounding, so that a stated sensitivity holds to the last bit.

A matrix product rounds differently with a row's place in it, and hostile weights could magnify
that until one added row changed every other row's term. So operands are first put on a grid that is
coarse enough for their products and sums to be exact in float64, in any order.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causalrff.common.records import Array

STEPS = 2.0**16  # grid points in one unit
LARGEST = 32.0  # with the grid that makes 21 bits, so MOST_TERMS products add up exactly
MOST_TERMS = 2048
UNIT = 2**32  # the integer that stands for 1 in a total


def snap(values: Array) -> Array:
    """The nearest grid points within ±LARGEST. What is not a number becomes zero."""
    snapped = np.clip(np.asarray(values, np.float64), -LARGEST, LARGEST)
    snapped[np.isnan(snapped)] = 0
    snapped *= STEPS
    np.rint(snapped, out=snapped)
    snapped /= STEPS
    return snapped


@dataclass(frozen=True, eq=False)
class UnitRows:
    """A vector for each patient, of length at most one, counted in grid steps."""

    steps: Array  # (rows, size)

    @classmethod
    def of(cls, values: Array) -> Self:
        """From (rows,) or (rows, size) of anything at all. Longer rows are scaled down."""
        snapped = snap(values[:, None] if values.ndim == 1 else values)
        squares = np.einsum("ij,ij->i", snapped, snapped)
        # The square root and the division round, and the margin is far more than both.
        scale = np.where(squares <= 1, STEPS, STEPS * (1 - 1e-9) / np.sqrt(np.maximum(squares, 1)))
        snapped *= scale[:, None]
        return cls(np.trunc(snapped, out=snapped))

    @property
    def nbytes(self) -> int:
        return self.steps.nbytes


def clipped_total(*factors: Array | UnitRows) -> Array:
    """The sum over rows of one or two `factors`' outer product, to which each adds at most UNIT."""
    first, *second = (f.steps if isinstance(f, UnitRows) else UnitRows.of(f).steps for f in factors)
    total = first.T @ second[0] if second else STEPS * first.sum(axis=0)
    return np.asarray(total.astype(np.int64))
