"""Excel workbooks."""

import io
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from pathlib import Path

import fastexcel
import polars as pl

from causalrff.common.data.numbers import THOUSAND_WITH_POINT
from causalrff.common.data.table import (
    HEADER_SEARCH_ROWS,
    LINE,
    Table,
    empty_file,
    find_header,
    follows_full_row,
)
from causalrff.common.errors import InputError
from causalrff.common.names import did_you_mean, fold, listed, quoted
from causalrff.common.study import limits

_FAILURES = (fastexcel.FastExcelError, pl.exceptions.PolarsError, pl.exceptions.PanicException)


def open_workbook(path: Path, columns: Collection[str], sheet: str | None) -> Table:
    contents = _checked_copy(path)
    try:
        book = fastexcel.read_excel(contents)
        names = _candidate_sheets(path, book.sheet_names, sheet)
        texts = {name: _load(book, name, "string") for name in names}
        name, at, header = _find_table(path, texts, columns)
        cells = _cells(texts[name], _load(book, name, "float"), _load(book, name, "boolean"))
    except BaseException as error:
        # fastexcel's panics have no class that can be imported.
        if isinstance(error, _FAILURES) or type(error).__name__ == "PanicException":
            raise _unreadable(path) from None
        raise
    filled = pl.any_horizontal(pl.exclude(LINE).str.contains(r"\S")).fill_null(False)
    body = cells.with_row_index(LINE, 1).slice(at + 1).filter(filled)

    def batches(positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        yield body.select(LINE, *map(str, positions))

    title = f"{path}, sheet {quoted(name)}" if len(book.sheet_names) > 1 else str(path)
    top = texts[name].head(at + 1).fill_null("").rows()
    return Table(title, header, batches, header_in_doubt=follows_full_row(top, at))


def _unreadable(path: Path) -> InputError:
    return InputError(
        f"{path} cannot be read as a workbook: it is damaged, has a password, or is another kind "
        "of archive. Save it again as xlsx or CSV, without a password."
    )


def _checked_copy(path: Path) -> bytes:
    """The workbook with its failed cells made visible, provided that it is within the limits.

    A small archive can hold a huge sheet, and one far cell makes the whole rectangle load.
    """
    buffer, cells = io.BytesIO(), 0
    try:
        with zipfile.ZipFile(path) as archive, zipfile.ZipFile(buffer, "w") as copy:
            unpacked = sum(member.file_size for member in archive.infolist())
            for name in set(archive.namelist()) if unpacked <= limits.MAX_WORKBOOK_BYTES else ():
                part = archive.read(name)
                cells += _extent(part)
                copy.writestr(name, _failures_as_text(part) if name.endswith(".xml") else part)
    except Exception:  # zipfile passes on whatever its decompressors raise
        raise _unreadable(path) from None
    if unpacked > limits.MAX_WORKBOOK_BYTES or cells > limits.MAX_WORKBOOK_CELLS:
        raise InputError(
            f"{path} is past the limit for a workbook, which is {limits.MAX_WORKBOOK_CELLS:,} "
            "cells (blank ones included) and 1 GiB unpacked. Save the patients' sheet as CSV."
        )
    return buffer.getvalue()


def _failures_as_text(sheet: bytes) -> bytes:
    """fastexcel makes a gap of #DIV/0!, and of a formula that no spreadsheet has worked out."""
    unworked = rb'<c (r="\w+")(?: s="\d+")?><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
    sheet = re.sub(unworked, rb'<c \1 t="str"><v>a formula with no saved result</v></c>', sheet)
    return re.sub(rb' t="e"(?=[^<>]*><)', b' t="str"', sheet)


def _extent(sheet: bytes) -> int:
    """The cells in the rectangle out to the last ones with a value. A sheet's own claim may lie."""
    filled = set(re.findall(rb'c r="([A-Z]{1,3})(?=\d+"[^>/]*>)', sheet))
    last = re.findall(rb'c r="[A-Z]+(\d{1,9})"[^>/]*>', sheet[: sheet.rfind(b"c>")][-(2**17) :])
    columns = (reduce(lambda number, c: 26 * number + c - 64, name, 0) for name in filled)
    return max(columns, default=0) * max(map(int, last), default=0)


def _candidate_sheets(path: Path, names: list[str], sheet: str | None) -> list[str]:
    if sheet is None:
        return names
    if chosen := [name for name in names if fold(name) == fold(sheet)]:
        return chosen
    hint = did_you_mean(sheet, names) or f" It has {listed(names)}."
    raise InputError(f"{path} has no sheet {quoted(sheet)}, which the mapping names.{hint}")


def _load(book: fastexcel.ExcelReader, sheet: str, dtype: fastexcel.DType) -> pl.DataFrame:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()


def _find_table(
    path: Path, texts: dict[str, pl.DataFrame], columns: Collection[str]
) -> tuple[str, int, tuple[str, ...]]:
    """The sheet that has the wanted columns, its header's row, and that header."""
    headers, merits = {}, {}
    for name, text in texts.items():
        if rows := text.head(HEADER_SEARCH_ROWS).fill_null("").rows():
            at, merits[name] = find_header(rows, columns)
            headers[name] = at, rows[at]
    if not headers:
        raise empty_file(str(path))
    best = max(merits, key=merits.__getitem__)
    rivals = [name for name in merits if merits[name].wanted == merits[best].wanted > 0]
    if len(rivals) > 1:
        raise InputError(
            f"{path}: the sheets {listed(rivals)} all have the wanted columns. Keep one, "
            f"or put sheet = {quoted(best)} at the top of the mapping."
        )
    return best, *headers[best]


def _cells(texts: pl.DataFrame, numbers: pl.DataFrame, truths: pl.DataFrame) -> pl.DataFrame:
    """Every cell as text that loses nothing.

    fastexcel rounds a number when it makes text of it, so numbers come from a second reading.
    Only a cell stored as a number or a truth value has a truth value, which tells them from text.
    """
    text, number, truth = pl.col("text"), pl.col("number"), pl.col("truth")
    exact = number.cast(pl.String).str.strip_suffix(".0")
    # With a trailing zero, a stored 1.234 cannot be taken for a thousand.
    plain = pl.when(exact.str.contains(THOUSAND_WITH_POINT)).then(exact + "0").otherwise(exact)
    stored = truth.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
    cell = pl.when(stored).then(plain).otherwise(text)
    return pl.DataFrame(
        pl.DataFrame(dict(zip(("text", "number", "truth"), readings, strict=True)))
        .select(cell.alias(str(position)))
        .to_series()
        for position, readings in enumerate(zip(texts, numbers, truths, strict=True))
    )
