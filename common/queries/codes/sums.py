"""Sums over the patients who have each code, with secret weights.

Codes nest, so one code's sum less those of some others may well be one patient's. There are too
many such combinations to count. Each patient instead has a secret weight in each code, which adds
to every site's sum as much noise as `min_cell` patients would bring.
"""

from collections.abc import Sequence

import numpy as np

from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.codes.vocabulary import code_table
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array


def is_safe_alone(sizes: Array, min_cell: int) -> Array:
    """(codes,): those that some have, and whose (2, tables, codes) `sizes` pass `min_cell`."""
    return np.asarray(sizes[0].any(axis=0) & ~is_small(sizes, min_cell).any(axis=(0, 1)))


class CodeSums:
    """For the codes with these `names`. A site's `rows` stand in the order of `Rows.shuffled`.

    Attributes:
        has: (codes, rows), sparse.
        in_arm: (rows, arms).
        outcome: (rows,), NaN where it is missing.
    """

    def __init__(self, rows: Rows, names: Sequence[str]) -> None:
        table, cohort = code_table(rows), rows.cohort
        has = table.has[:, rows.shuffled].astype(np.float32)
        has.sort_indices()
        # Drawn for all of the site's codes, so that asking about other ones gives no new draw.
        noise = has.copy()
        noise.data = rows.random("code weights").standard_normal(has.nnz, np.float32)
        places = table.places(names)
        self.has, self._noise = has[places], noise[places]
        self.in_arm = np.equal.outer(cohort.treatment[rows.shuffled], range(len(rows.arms)))
        self.outcome = cohort.outcome[rows.shuffled]

    @classmethod
    def of(cls, rows: Rows, names: tuple[str, ...]) -> "CodeSums":
        """Those of a site's `rows` for these `names`, worked out once."""
        return rows.latest(CodeSums, names, lambda: cls(rows, names))

    def counts(self, among: Array) -> Array:
        """(codes, ...): how many of those `among` the (rows, ...) have each."""
        return np.asarray(self.has @ among.astype(np.float64), np.int64)

    def blurred(self, values: Array, among: Array, min_cell: int) -> Array:
        """(codes, columns) sums of the (rows, columns) `values`, of those `among` the rows.

        A weight's variance is `min_cell` over the code's patients, and 1 at most.
        """
        values = values * among[:, None].astype(np.float64)
        variance = min_cell / np.maximum(self.counts(among), min_cell)
        return np.asarray(self.has @ values + np.sqrt(variance)[:, None] * (self._noise @ values))
