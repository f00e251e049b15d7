"""Withhold a table's small counts, and enough others that subtraction cannot bring them back."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from causalrff.common.privacy.cells import is_small
from causalrff.common.records import Array


@dataclass(frozen=True)
class Shown:
    """A table of counts and its margins, with None for what is withheld."""

    cells: list[list[int | None]]
    row_totals: list[int | None]
    column_totals: list[int | None]
    total: int | None

    def has_row(self, index: int) -> bool:
        """Whether the row at this `index` is shown."""
        return None not in self.cells[index]


def withhold(counts: ArrayLike, min_cell: int, column_totals: ArrayLike | None = None) -> Shown:
    """What may be shown of a table. A row's cells go together, so that none is alone in a line.

    Args:
        counts: (rows, columns). A negative count is one that its site withheld.
        min_cell: The least count that is shown.
        column_totals: The true totals, where they are known though some counts are not.
    """
    table = np.rint(counts).astype(int)
    unknown = table < 0
    table[unknown] = 1
    rows, columns = table.sum(axis=1), np.where(unknown.any(axis=0), -1, table.sum(axis=0))
    if column_totals is not None:
        columns = np.rint(column_totals).astype(int)
    hidden_totals = _hidden_rows(rows[:, None], min_cell, np.asarray(unknown.any(axis=1)))
    hidden = _hidden_rows(table, min_cell, hidden_totals)
    hidden_columns = _hidden_rows(columns[:, None], min_cell, columns < 0)
    total = int(columns.sum())
    return Shown(
        cells=np.where(hidden[:, None], np.array(None), table).tolist(),
        row_totals=np.where(hidden_totals, np.array(None), rows).tolist(),
        column_totals=np.where(hidden_columns, np.array(None), columns).tolist(),
        total=None if is_small(total, min_cell) or np.any(columns < 0) else total,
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
