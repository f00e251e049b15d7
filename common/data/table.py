"""A table's header and cells, whatever held them, before the study gives them meaning."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from causalrff.common.activity import activity
from causalrff.common.data.faults import Fault
from causalrff.common.data.labels import plain_code
from causalrff.common.data.numbers import cells_as_text, stored_text
from causalrff.common.errors import InputError
from causalrff.common.names import counted, did_you_mean, fold, listed, quoted
from causalrff.common.study import limits

LINE = "line"
EMPTY = "empty"
UNCALCULATED = "=(never calculated)"  # what stands in a workbook's cell that has no result
_ENCODING_MEND = (
    'save it as UTF-8, or name its encoding at the top of the mapping (encoding = "cp1250").'
)


@dataclass(frozen=True)
class Table:
    """`batches(positions)` yields frames with a column named `str(position)` for each.

    Cells are text, or of whatever type the source stored. Each batch also has `LINE`, where the
    user will find the row. Text files and sheets have lost their empty rows. Frames mark theirs in
    `EMPTY` instead, so that predictions line up with their rows.
    """

    name: str
    header: tuple[str, ...]
    batches: Callable[[Sequence[int]], Iterator[pl.DataFrame]]
    place: str = "row"  # what the user calls a value of LINE
    faults: tuple[Fault, ...] = ()  # in its shape, noted as the batches are read
    code_page: str | None = None  # set if the text was not Unicode, and no mapping named it
    numbers_checked: bool = False  # part of a table whose decimal marks were found unambiguous
    header_in_doubt: bool = False  # a row above it could be the header, and it a patient's row
    subheadings: tuple[int, ...] = ()  # the lines of a second header, or of a row of units
    has_formulas: bool = False  # so that a cell may be UNCALCULATED
    # Of part of a table: the order of day and month that the whole showed, by the study's column.
    date_orders: Mapping[str, str] = field(default_factory=dict)
    # By a column's name, what the source itself says that its codes stand for.
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    height: int | None = None  # its rows, if they are known before they are read

    def __post_init__(self) -> None:
        if not self.header:
            raise self.error("is empty. Export it again, with a header and a row a patient.")
        if len(self.header) > limits.MAX_FILE_COLUMNS:
            raise InputError(
                f"{self.name} has {len(self.header):,} columns, and the limit is "
                f"{limits.MAX_FILE_COLUMNS:,}. Export only the study's columns."
            )

    def positions(self, column: str) -> list[int]:
        """Every place at which the header names `column`."""
        return [index for index, name in enumerate(self.header) if fold(name) == fold(column)]

    def position(self, column: str) -> int:
        """The place of `column`, which the header must name exactly once."""
        if len(found := self.positions(column)) > 1:
            raise self.error(f"has the column {quoted(column)} twice. Keep one.")
        if not found:
            hint = did_you_mean(column, self.header) or f" It has {listed(self.header)}."
            raise self.error(f"has no column {quoted(column)}.{hint}")
        return found[0]

    def rows(self, positions: Iterable[int], keep_empty: bool = False) -> Iterator[pl.DataFrame]:
        """Batches of `plain` columns at `positions`, with empty rows only if `keep_empty`."""
        rows = 0
        for batch in self.batches(sorted(set(positions))):
            if EMPTY in batch.columns and not keep_empty and batch[EMPTY].any():
                batch = batch.filter(~pl.col(EMPTY))
            if (rows := rows + batch.height) > limits.MAX_FILE_ROWS:
                limit = f"{limits.MAX_FILE_ROWS:,} rows"
                raise self.error(f"is past the limit of {limit}. Export only the study's patients.")
            whole = f" of {self.height:,}" if self.height else ""
            activity.debug("reading %s: %s rows", self.name, f"{rows:,}{whole}")
            if batch.height:
                yield pl.DataFrame(list(map(plain, batch)))  # polars cuts an iterator at 1,000
        if not rows:
            self.raise_faults()
            raise self.error("is empty below the header. Export it again, with its rows.")

    def raise_faults(self, faults: Iterable[Fault] = (), general: Iterable[str] = ()) -> None:
        """Raise one error for the table's own faults, `faults` in cells, and `general` ones."""
        texts = (fault.text(self.place) for fault in (*self.faults, *faults) if fault.count)
        if found := list(dict.fromkeys([*general, *texts])):
            raise self.error("\n  - ".join([f"has {counted(len(found), 'fault')}:", *found]))

    def error(self, predicate: str) -> InputError:
        """The table's name and then `predicate`, with a hint if its letters may be misread."""
        if self.code_page and not predicate.isascii():
            predicate += f"\n{self.notes()[-1]}"
        elif "\N{REPLACEMENT CHARACTER}" in predicate:
            predicate += f"\nSome of its letters could not be read. To mend that, {_ENCODING_MEND}"
        return InputError(f"{self.name} {predicate}")

    def notes(self) -> list[str]:
        """What was inferred in order to read the table, for its owner to confirm."""
        second = "was read as part of the header, and not as a patient."
        notes = [f"{self.place.title()} {line} {second}" for line in self.subheadings]
        if self.code_page:
            guess = f"The file is not Unicode, and was read as {self.code_page}."
            notes.append(f"{guess} If its accents look wrong, {_ENCODING_MEND}")
        return notes


def labelled(cells: pl.Series, labels: Mapping[str, str]) -> pl.Series:
    """`cells` as text, with each code among `labels` replaced by what it stands for."""
    cells = cells.cast(pl.String)
    codes = cells.drop_nulls().unique().to_list() if labels else []
    return cells.replace({c: labels.get(plain_code(c), c) for c in codes}) if codes else cells


def plain(column: pl.Series) -> pl.Series:
    """`column` as text, whole numbers or float64."""
    kind = column.dtype
    if kind == pl.Float64 or kind.is_integer():
        return column
    if kind.is_float():
        # Through its digits, so that float32's 0.1 is the 0.1 that its CSV would hold.
        return column.cast(pl.String).cast(pl.Float64)
    if kind.is_decimal():  # a float would merge long ids
        return stored_text(column)
    if isinstance(kind, pl.Datetime) and (kind.time_zone or "").startswith(("+", "-")):
        # polars cannot print a time whose zone is an offset.
        column = column.to_physical().cast(pl.Datetime(kind.time_unit, "UTC"))
    if kind in (pl.Date, pl.Datetime):
        # Nor a day beyond its calendar, which is how some databases store infinity.
        beyond = column.dt.year().is_null() & column.is_not_null()
        return column.set(beyond, None).cast(pl.String).set(beyond, "infinity")
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        return cells_as_text(column.to_list()).alias(column.name)
