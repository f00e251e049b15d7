"""Excel workbooks, which calamine reads."""

import io
import re
import struct
import zipfile
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, count, product
from pathlib import Path
from string import ascii_uppercase

import polars as pl
from python_calamine import CalamineWorkbook

from causalrff.common.data.header import SAMPLE_ROWS, find_header
from causalrff.common.data.numbers import cells_as_text
from causalrff.common.data.table import LINE, UNCALCULATED, Table
from causalrff.common.errors import InputError
from causalrff.common.names import did_you_mean, fold, listed, quoted
from causalrff.common.study import limits

_CHEAP_AREA = 2**21  # cells, which take about 100 MiB
_COLUMNS = [bytes(c) for n in (1, 2, 3) for c in product(ascii_uppercase.encode(), repeat=n)]
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"(?=[^<>/]*>)')
_PLACELESS_CELL = re.compile(rb'<(?:\w+:)?c(?![^<>]* r=")[ >]')
# A formula with no result, or with the 0 that some libraries write in place of one.
_DOUBTFUL_FORMULA = re.compile(
    rb"<((?:\w+:)?)c\b([^<>]*)>\s*<\1f[^<>]*(?:/>|>[^<]*</\1f>)\s*"
    rb"(<\1v ?/>|<\1v>(0|0\.0|)</\1v>)?\s*</\1c>"
)
# In an xls file, a FORMULA record whose result is blank. Nothing there says if it was calculated.
_BLANK_FORMULA = re.compile(rb"(?s)(\x06\0.{8})\x03\0{5}\xff\xff")
_NO_RESULT = -1.5e300  # takes the blank's eight bytes, since text would not fit


def open_workbook(path: Path, columns: Collection[str], sheet: str | None, zipped: bool) -> Table:
    """The sheet of `path` that has `columns`, or else `sheet`. An xlsx is `zipped`, an xls not."""
    try:
        contents, lines = _prepared(path) if zipped else (_prepared_xls(path), [])
        book = CalamineWorkbook.from_filelike(io.BytesIO(contents))
        names = [name for name in book.sheet_names if sheet is None or fold(name) == fold(sheet)]
        sheets = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in names}
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException:  # zipfile passes on its decompressors' errors, and Rust its panics
        raise InputError(
            f"{path} cannot be read as a workbook: it is damaged, has a password, or is another "
            "kind of archive. Save it again as xlsx or CSV, without a password."
        ) from None
    if not sheets:
        hint = did_you_mean(sheet or "", book.sheet_names) or f" It has {listed(book.sheet_names)}."
        raise InputError(f"{path} has no sheet {quoted(sheet or '')}.{hint}")

    def numbered(name: str) -> Iterator[tuple[int, Sequence[object]]]:
        return zip(chain(lines, count(max(lines, default=0) + 1)), sheets[name], strict=False)

    tops = {name: zip(range(SAMPLE_ROWS), numbered(name), strict=False) for name in sheets}
    headers = {
        name: find_header({line: cells_as_text(row).to_list() for _, (line, row) in top}, columns)
        for name, top in tops.items()
    }
    name, header = max(headers.items(), key=lambda item: item[1][:2])
    if len(rivals := [n for n in headers if headers[n].wanted == header.wanted > 0]) > 1:
        raise InputError(
            f"{path}: the sheets {listed(rivals)} all have the wanted columns. Keep one, "
            f"or put sheet = {quoted(name)} at the top of the mapping."
        )
    # A cell beyond the last heading is a stray note, and makes no patient of its row.
    width, end = header.width, header.lines[-1]
    body = {n: r for n, r in numbered(name) if n > end and any(str(c).strip() for c in r[:width])}

    def batches(positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        cells = {str(at): cells_as_text([row[at] for row in body.values()]) for at in positions}
        cells = {at: column.replace(str(_NO_RESULT), UNCALCULATED) for at, column in cells.items()}
        yield pl.DataFrame({LINE: pl.Series(list(body), dtype=pl.UInt32), **cells})

    title = f"{path}, sheet {quoted(name)}" if len(book.sheet_names) > 1 else str(path)
    doubt, below = header.in_doubt, header.lines[1:]
    found = header.names[:width]
    return Table(title, found, batches, header_in_doubt=doubt, subheadings=below, has_formulas=True)


def _prepared_xls(path: Path) -> bytes:
    return _BLANK_FORMULA.sub(lambda f: f[1] + struct.pack("<d", _NO_RESULT), path.read_bytes())


def _prepared(path: Path) -> tuple[bytes, list[int]]:
    """A copy that calamine reads rightly, and its rows' first numbers if those had to change.

    calamine makes a blank of #DIV/0! and of a formula without a result, so those become text.
    """
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(m.file_size for m in archive.infolist()), limits.MAX_WORKBOOK_BYTES)
        parts = {name: archive.read(name) for name in archive.namelist()}
    stale = any(re.search(rb'fullCalcOnLoad="[1t]|calcCompleted="[0f]', p) for p in parts.values())

    def formula(cell: re.Match[bytes]) -> bytes:
        _, attributes, result, zero = cell.groups(b"")
        if not stale and (zero or (result and b't="str"' in attributes)):
            return cell[0]
        place = b"".join(re.findall(rb' r="\w+"', attributes))
        return b'<c%s t="str"><v>%s</v></c>' % (place, UNCALCULATED.encode())

    sheets = {
        name: _DOUBTFUL_FORMULA.sub(formula, re.sub(rb' t="e"(?=[^<>]*>\s*<)', b' t="str"', part))
        for name, part in parts.items()
        if b"sheetData" in part
    }
    lines, buffer = _close_up(path, sheets), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as copy:
        for name, part in (parts | sheets).items():
            copy.writestr(name, part)
    return buffer.getvalue(), lines


def _close_up(path: Path, sheets: dict[str, bytes]) -> list[int]:
    """Take out empty rows and columns, since calamine loads all up to the farthest cell."""
    used = []  # each sheet's columns and rows
    for part in sheets.values():
        if cells := _FILLED_CELL.findall(part):
            used.append(({column for column, _ in cells}, {int(row) for _, row in cells}))
    number = {column: n for n, column in enumerate(_COLUMNS, 1)}
    area = sum(max(map(number.__getitem__, c)) * max(r) for c, r in used)
    row_number: dict[int, int] = {}
    # A cell that does not state its place follows the last one, and so cannot be moved.
    if area > _CHEAP_AREA and not any(_PLACELESS_CELL.search(s) for s in sheets.values()):
        columns = sorted({column for c, _ in used for column in c}, key=number.__getitem__)
        number = {column: n for n, column in enumerate(columns, 1)}
        row_number = {row: n for n, row in enumerate(sorted({n for _, r in used for n in r}), 1)}
        area = sum(max(map(number.__getitem__, c)) * row_number[max(r)] for c, r in used)
        for name, part in sheets.items():
            sheets[name] = _FILLED_CELL.sub(
                lambda c: b' r="%s%d"' % (_COLUMNS[number[c[1]] - 1], row_number[int(c[2])]), part
            )
    _check_size(path, area, limits.MAX_WORKBOOK_CELLS)
    return list(row_number)


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path} is past the limit for a workbook, which is {limits.MAX_WORKBOOK_CELLS:,} "
            "cells and 1 GiB unpacked. Save the patients' sheet as CSV."
        )
