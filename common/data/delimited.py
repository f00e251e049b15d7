"""CSV and its relatives, read a block at a time."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import TextIO

import polars as pl

from causalrff.common.data.encoding import choose_encoding
from causalrff.common.data.table import (
    HEADER_SEARCH_ROWS,
    LINE,
    RAGGED,
    Merit,
    Table,
    check_rows,
    empty_file,
    find_header,
    follows_full_row,
    named_width,
)
from causalrff.common.errors import InputError
from causalrff.common.names import tidy
from causalrff.common.study import limits

SEPARATORS = ",;\t|"
_BLOCK = 2**24  # characters
_UNQUOTED = "\x1f"  # stands between cells once their quotes are gone


def open_delimited(
    path: Path, columns: Collection[str], labels: Collection[str], encoding: str | None
) -> Table:
    codec = encoding or choose_encoding(path, [*columns, *labels])
    with _open(path, codec) as text:
        head = list(islice(_lines(path, text), 2 * HEADER_SEARCH_ROWS))
    head[:1] = [line.removeprefix("\N{BYTE ORDER MARK}") for line in head[:1]]
    if not any(tidy(line).strip(SEPARATORS + ' "') for line in head):
        raise empty_file(str(path))
    present = [mark for mark in SEPARATORS if any(mark in line for line in head)] or [","]
    layouts = [_Layout.of(path, codec, head, separator, columns) for separator in present]
    layout = max(layouts, key=lambda found: found.merit)
    guessed = None if encoding or codec.startswith("utf") else codec
    return Table(
        str(path),
        layout.header,
        layout.batches,
        "line",
        layout.separator,
        guessed,
        header_in_doubt=layout.header_in_doubt,
    )


@contextmanager
def _open(path: Path, codec: str) -> Iterator[TextIO]:
    try:
        # A damaged byte then matters only in a cell that the study reads, which reports it.
        with path.open(encoding=codec, errors="replace") as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"{path} is not {codec} text. Correct encoding in the mapping, or save it as UTF-8."
        ) from None


def _lines(path: Path, text: TextIO) -> Iterator[str]:
    while line := text.readline(limits.MAX_LINE_LENGTH):
        if len(line) == limits.MAX_LINE_LENGTH:
            raise InputError(
                f"{path} has a line past the limit of {limits.MAX_LINE_LENGTH:,} characters. "
                "Export it as CSV, with a line a patient."
            )
        yield line


@dataclass(frozen=True)
class _Layout:
    path: Path
    codec: str
    separator: str
    header: tuple[str, ...]
    header_end: int  # lines up to and including the header
    usual_width: int  # differs from the header's if only one of them has trailing separators
    merit: Merit
    header_in_doubt: bool

    @classmethod
    def of(
        cls, path: Path, codec: str, head: list[str], separator: str, columns: Collection[str]
    ) -> "_Layout":
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        rows, ends = [[""]], [0]
        try:
            for row in reader:
                rows.append(row)
                ends.append(reader.line_num)
        except csv.Error:
            pass  # if this is the separator, reading the body reports the line
        at, merit = find_header(rows[: HEADER_SEARCH_ROWS + 1], columns)
        header = rows[at]
        widths = [len(row) for row in rows[at + 1 :] if "".join(row).strip()]
        usual = max(mode(widths or [0]), named_width(header))
        in_doubt = follows_full_row(rows, at)
        return cls(path, codec, separator, tuple(header), ends[at], usual, merit, in_doubt)

    def batches(self, positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        with _open(self.path, self.codec) as text:
            rest = _lines(self.path, text)
            done = sum(1 for _ in islice(rest, self.header_end))
            while block := text.read(_BLOCK):
                block += next(rest, "")
                if '"' in block:
                    records, done = self._unquote(block, rest, done)
                    yield self._split(records, _UNQUOTED, positions)
                else:
                    records = pl.DataFrame({"record": block.removesuffix("\n").split("\n")})
                    records = records.with_row_index(LINE, done + 1)
                    done += records.height
                    yield self._split(records, self.separator, positions)
                check_rows(str(self.path), done - self.header_end)

    def _unquote(self, block: str, rest: Iterable[str], done: int) -> tuple[pl.DataFrame, int]:
        """The block's records, of which the last may run on into `rest`, and the lines read."""
        block = re.sub(f'" +(?=[{self.separator}\n]|$)', '"', block.replace(_UNQUOTED, " "))
        lines = [line + "\n" for line in block.removesuffix("\n").split("\n")]
        # Strict, or a stray quote would swallow the patients up to the next one.
        reader = csv.reader(
            chain(lines, rest), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        starts, records = [], []
        while reader.line_num < len(lines):
            starts.append(done + reader.line_num + 1)
            try:
                records.append(_UNQUOTED.join(next(reader)))
            except csv.Error:
                raise InputError(
                    f'{self.path}, line {starts[-1]}: a quote (") opens a cell and does not close '
                    f"it at its end, or within {csv.field_size_limit():,} characters. Remove the "
                    'quote, or quote the whole cell and double ("") the quotes inside it.'
                ) from None
        frame = pl.DataFrame({LINE: pl.Series(starts, dtype=pl.UInt32), "record": records})
        return frame, done + reader.line_num

    def _split(
        self, records: pl.DataFrame, separator: str, positions: Sequence[int]
    ) -> pl.DataFrame:
        record, width = pl.col("record"), len(self.header)
        count = record.str.count_matches(separator, literal=True) + 1
        fits = count == width
        if self.usual_width != width:
            filled = record.str.strip_chars_end(separator + " ")
            within = filled.str.count_matches(separator, literal=True) < width
            fits |= (count == self.usual_width) & within
        cells = record.str.split_exact(separator, max(positions, default=0))
        return (
            records.filter(record.str.contains(rf"[^\s\x00\x1a{separator}]"))
            .select(LINE, pl.when(~fits).then(count).alias(RAGGED), cells)
            .select(LINE, RAGGED, *(record.struct[at].alias(str(at)) for at in positions))
        )
