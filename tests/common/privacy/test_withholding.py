"""A count below min_cell is not shown, and cannot be worked out from the rest of its table."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog

from causalrff.common.privacy.withholding import withhold

COUNTS = st.one_of(st.integers(0, 6), st.integers(0, 60))
TABLES = arrays(
    int, st.tuples(st.integers(1, 5), st.integers(1, 3)), elements=COUNTS, fill=st.nothing()
)


def figures(table, shown):
    """Each cell and margin: which cells it sums, and what is shown for it."""
    rows, columns = np.indices(table.shape)
    for (row, column), _ in np.ndenumerate(table):
        yield (rows == row) & (columns == column), shown.cells[row][column]
    yield from ((rows == at, total) for at, total in enumerate(shown.row_totals))
    yield from ((columns == at, total) for at, total in enumerate(shown.column_totals))
    yield rows >= 0, shown.total


@settings(max_examples=150, derandomize=True, deadline=None)
@given(TABLES, st.sampled_from([2, 3, 5, 11]))
def test_no_small_count_is_shown_or_implied(table, min_cell):
    every = list(figures(table, withhold(table, min_cell)))
    known = [(cells.ravel(), value) for cells, value in every if value is not None]
    sums, values = zip(*known, (np.zeros(table.size), 0), strict=True)
    for cells, value in every:
        count = table[cells].sum()
        assert value in (None, count)
        if 0 < count < min_cell:
            least, most = (
                sign * linprog(sign * cells.ravel(), A_eq=sums, b_eq=values, bounds=(0, 999)).fun
                for sign in (1, -1)
            )
            assert most - least >= 1


def test_a_table_without_small_counts_is_shown_whole():
    shown = withhold([[5, 0], [9, 30]], 5)
    assert (shown.cells, shown.row_totals, shown.total) == ([[5, 0], [9, 30]], [5, 39], 44)


def test_only_the_next_smallest_row_goes_with_a_small_one():
    shown = withhold([[90, 80], [3, 20], [12, 11]], 5)
    assert shown.cells == [[90, 80], [None, None], [None, None]]
    assert shown.row_totals == [170, 23, 23]


def test_two_ones_are_not_left_to_be_read_from_their_sum():
    assert withhold([[1], [1], [40], [50]], 2).row_totals == [None, None, None, 50]
