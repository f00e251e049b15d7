"""Withhold small counts, and enough others that subtraction cannot bring them back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from causalrff.common.records import Array
from causalrff.common.results.estimates import Count


def is_small(counts: ArrayLike, min_cell: int) -> Array:
    """Zero describes nobody, so it is shown."""
    return np.asarray(np.greater(counts, 0) & np.less(counts, min_cell))


@dataclass(frozen=True)
class Shown:
    """A table of counts and its margins, with None for what is withheld."""

    cells: list[list[Count]]
    row_totals: list[Count]
    column_totals: list[Count]
    total: Count

    def has_row(self, index: int) -> bool:
        return None not in self.cells[index]


def withhold(counts: ArrayLike, min_cell: int) -> Shown:
    """A (rows, columns) table. A row's cells go together, so that no cell is alone in a line."""
    table = np.rint(counts).astype(int)
    rows, columns, total = table.sum(axis=1), table.sum(axis=0), int(table.sum())
    hidden_totals = _hidden_rows(rows[:, None], min_cell, np.zeros(len(rows), bool))
    hidden = _hidden_rows(table, min_cell, hidden_totals)
    hidden_columns = _hidden_rows(columns[:, None], min_cell, np.zeros(len(columns), bool))
    return Shown(
        cells=np.where(hidden[:, None], np.array(None), table).tolist(),
        row_totals=np.where(hidden_totals, np.array(None), rows).tolist(),
        column_totals=np.where(hidden_columns, np.array(None), columns).tolist(),
        total=None if is_small(total, min_cell) else total,
    )


def _hidden_rows(table: Array, min_cell: int, already: Array) -> Array:
    """Rows with a small count, and then the least others that leave each such column in doubt."""
    small = is_small(table, min_cell)
    hidden: Array = already | small.any(axis=1)
    for column in table.T[small.any(axis=0)]:
        for row in np.argsort(column, kind="stable"):
            covered = column[hidden & (column > 0)]
            # Counts that are all ones, or all one short of the limit, follow from their sum.
            pinned = covered.sum() in (len(covered), len(covered) * (min_cell - 1))
            if len(covered) > 1 and covered.sum() >= min_cell and not pinned:
                break
            hidden[row] |= column[row] > 0
    return hidden
