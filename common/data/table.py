"""A table's header and cells, whatever held them, before the study gives them meaning."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from causalrff.common.errors import InputError
from causalrff.common.names import fold, tidy
from causalrff.common.study import limits

LINE = "line"
RAGGED = "ragged"
EMPTY = "empty"
BATCH_CELLS = 2_000_000
HEADER_SEARCH_ROWS = 100


@dataclass(frozen=True)
class Table:
    """`batches(positions)` yields frames with a column named `str(position)` for each.

    Cells are text, or of whatever type the source stored. Each batch also has `LINE`, where the
    user will find the row, and may have `RAGGED`: the row's count of cells, if that is wrong.
    Text files and sheets have lost their empty rows. Frames mark theirs in `EMPTY` instead, so that
    predictions line up with their rows.
    """

    name: str
    header: tuple[str, ...]
    batches: Callable[[Sequence[int]], Iterator[pl.DataFrame]]
    place: str = "row"  # what the user calls a value of LINE
    separator: str | None = None
    code_page: str | None = None  # set if the text was not Unicode, and no mapping named it
    numbers_checked: bool = False  # part of a table whose decimal marks were found unambiguous
    header_in_doubt: bool = False  # a row above it could be the header, and it a patient's row

    def __post_init__(self) -> None:
        if len(self.header) > limits.MAX_FILE_COLUMNS:
            raise InputError(
                f"{self.name} has {len(self.header):,} columns, and the limit is "
                f"{limits.MAX_FILE_COLUMNS:,}. Export only the study's columns."
            )

    def positions(self, column: str) -> list[int]:
        wanted = fold(column)
        return [index for index, name in enumerate(self.header) if fold(name) == wanted]


class Merit(NamedTuple):
    """How much a row looks like the header."""

    wanted: int
    filled: int


def find_header(rows: Sequence[Sequence[str]], columns: Collection[str]) -> tuple[int, Merit]:
    """The row that names the most wanted columns; failing that, the first of the fullest rows."""
    wanted = set(map(fold, columns))
    folded = ([name for name in map(fold, row) if name] for row in rows)
    merits = [Merit(len(wanted.intersection(names)), len(names)) for names in folded]
    return merits.index(max(merits)), max(merits)


def follows_full_row(rows: Sequence[Sequence[str]], header: int) -> bool:
    """Whether any row above this one has too many cells to be a title."""
    *above, own = (sum(bool(fold(cell)) for cell in row) for row in rows[: header + 1])
    return 2 * max(above, default=0) > own


def named_width(header: Sequence[str]) -> int:
    return max((index + 1 for index, name in enumerate(header) if tidy(name)), default=0)


def empty_file(name: str) -> InputError:
    return InputError(f"{name} is empty. Export it again, with a header and a row a patient.")


def check_rows(name: str, rows: int) -> None:
    if rows > limits.MAX_FILE_ROWS:
        raise InputError(
            f"{name} is past the limit of {limits.MAX_FILE_ROWS:,} rows. "
            "Export only the study's patients."
        )


def plain(column: pl.Series) -> pl.Series:
    """The column as text, whole numbers or float64."""
    if column.dtype == pl.Float64 or column.dtype.is_integer():
        return column
    if column.dtype.is_numeric():
        # Through its digits, so that float32's 0.1 is the 0.1 that its CSV would hold.
        return column.cast(pl.String).cast(pl.Float64)
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        cells = [None if cell is None else str(cell) for cell in column.to_list()]
        return pl.Series(column.name, cells, dtype=pl.String)
