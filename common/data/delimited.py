"""CSV and its relatives, read a block at a time."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import BinaryIO, TextIO, cast

import numpy as np
import polars as pl

from causalrff.common.data.faults import Fault
from causalrff.common.data.header import SAMPLE_ROWS, Header, find_header
from causalrff.common.data.table import LINE, Table
from causalrff.common.errors import InputError
from causalrff.common.names import counted, tidy
from causalrff.common.records import Array
from causalrff.common.study import limits

_BLOCK = 2**22  # characters
_UNQUOTED = "\x1f\x1e"  # end a cell and a record, once the quotes are gone
# A table has too few words to tell one code page from another: a guess reads "Genève" as Czech.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def open_delimited(path: Path, columns: Collection[str], encoding: str | None) -> Table:
    """The text file `path`, whose header should name `columns`, in `encoding` if it is known."""
    csv.field_size_limit(limits.MAX_LINE_LENGTH)
    _check_unpacked_size(path)
    codec = encoding or _encoding(path)
    with _open(path, codec) as text:
        head = [line.lstrip("\ufeff") for line in islice(_lines(path, text), SAMPLE_ROWS)]
    samples = {mark: _sample(head, mark) for mark in ",;\t| "}
    headers = {mark: find_header(rows, columns) for mark, rows in samples.items()}
    # R separates with spaces, but so does prose: they win only by finding more of the columns.
    mark = max(headers, key=lambda m: (headers[m].wanted, m != " ", headers[m].filled))
    header = headers[mark]
    if not header.wanted and re.search("[\0-\x08]", "".join(head)):
        raise InputError(f"{path} is not text, nor a kind of table that is known. Save it as CSV.")
    if not any(tidy(line).strip(',;|" ') for line in head):
        header = find_header({}, columns)
    body = [r for n, r in samples[mark].items() if n > header.lines[-1] and "".join(r).strip()]
    if _has_row_names(header, body):
        header = header._replace(names=("", *header.names))
    ragged = Fault(
        "ragged rows",
        f"a number of cells other than the header's {len(header.names)}",
        "Quote any cell that holds the separator, fill short rows, and remove any totals.",
        lambda count: counted(int(count), "cell"),
    )
    usual = max(mode(map(len, body or [[]])), header.width)
    batches = _Records(path, codec, mark, header, usual, ragged).batches
    guessed = None if encoding or codec.startswith("utf") else codec
    doubt, below = header.in_doubt, header.lines[1:]
    return Table(str(path), header.names, batches, "line", (ragged,), guessed, False, doubt, below)


@contextmanager
def _open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if packed else file
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged gzip file. Export it again.") from None


def _check_unpacked_size(path: Path) -> None:
    with _open_bytes(path) as file:
        if isinstance(file, gzip.GzipFile) and file.seek(limits.MAX_FILE_BYTES) and file.read(1):
            raise InputError(
                f"{path} is past the limit of {limits.MAX_FILE_BYTES // 2**30} GiB once unpacked. "
                "Export only the study's columns, or save it as Parquet."
            )


def _encoding(path: Path) -> str:
    with _open_bytes(path) as file:
        # A table's first accent can come after a million rows, or never.
        blocks = iter(partial(file.read, 2**16), b"")
        sample = next((b for b in blocks if not b.isascii() or b"\0" in b[:4]), None)
    if sample is None:
        return "utf-8"
    import chardet  # slower to load than most tables are to read

    found = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"  # none if it is not text, which is reported later


@contextmanager
def _open(path: Path, codec: str) -> Iterator[TextIO]:
    try:
        # A damaged byte then matters only in a cell that the study reads, which reports it.
        with _open_bytes(path) as file, io.TextIOWrapper(file, codec, "replace") as text:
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


def _sample(head: list[str], separator: str) -> dict[int, list[str]]:
    """Rows, by the line on which each ends."""
    rows, reader = {}, csv.reader(head, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # if this is the separator, reading the body reports the line
        for row in reader:
            rows[reader.line_num] = row
    return rows


def _has_row_names(header: Header, body: list[list[str]]) -> bool:
    """R's write.table starts each row with its own name, and leaves that out of the header."""
    longer = [row for row in body if len(row) == len(header.names) + 1 and row[-1].strip()]
    return 2 * len(longer) > len(body) == len({row[0] for row in body}) > 1


@dataclass(frozen=True)
class _Records:
    """`polars.read_csv` reads the cells, once they are counted and their quotes are gone.

    By itself it fills short rows without a word, names no line, and refuses a file for one height
    of 5'11".
    """

    path: Path
    codec: str
    separator: str
    header: Header
    usual_width: int  # differs from the header's if only one of them has trailing separators
    ragged: Fault

    def batches(self, positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        with _open(self.path, self.codec) as text:
            rest = _lines(self.path, text)
            done = sum(1 for _ in islice(rest, self.header.lines[-1]))
            while block := text.read(_BLOCK) + next(rest, ""):
                block, marks = block.removesuffix("\n") + "\n", self.separator + "\n"
                # Quotes around cells that hold no mark, as R writes them, can simply go.
                simple = rf'^(("[^"{marks}]*"|[^"{marks}]*)[{marks}])*$'
                if '"' not in block or pl.Series([block]).str.contains(simple).item():
                    count = np.count_nonzero(np.frombuffer(block.encode(), np.uint8) == ord("\n"))
                    lines, done = np.arange(count) + done + 1, done + int(count)
                    yield self._split(block.replace('"', ""), marks, lines, positions)
                else:
                    block, lines, done = self._unquote(block, rest, done)
                    yield self._split(block, _UNQUOTED, lines, positions)

    def _unquote(self, block: str, rest: Iterator[str], done: int) -> tuple[str, Array, int]:
        """The records (the last may run on into `rest`), their lines, and the lines read."""
        block = re.sub(f'" +(?=[{self.separator}\n]|$)', '"', block)
        lines = [line + "\n" for line in block.removesuffix("\n").split("\n")]
        # Strict, or a stray quote would swallow the patients up to the next one.
        clean = (
            n.replace(_UNQUOTED[0], " ").replace(_UNQUOTED[1], " ") for n in chain(lines, rest)
        )
        reader = csv.reader(clean, delimiter=self.separator, skipinitialspace=True, strict=True)
        starts, records = [], []
        try:
            while reader.line_num < len(lines):
                starts.append(done + reader.line_num + 1)
                records.append(_UNQUOTED[0].join(next(reader)) + _UNQUOTED[1])
        except csv.Error:
            raise InputError(
                f'{self.path}, line {starts[-1]}: a quote (") opens a cell and does not close it '
                'at its end. Remove it, or quote the whole cell and double ("") the quotes inside.'
            ) from None
        return "".join(records), np.array(starts), done + reader.line_num

    def _split(self, block: str, marks: str, lines: Array, wanted: Sequence[int]) -> pl.DataFrame:
        (mark, end), width = tuple(marks), len(self.header.names)
        names = [str(at) for at in range(max(width, self.usual_width))]
        data = (mark.join(names) + end + block).encode()
        codes = np.frombuffer(data, np.uint8)
        ends, is_mark = np.flatnonzero(codes == ord(end)), codes == ord(mark)
        filled = np.logical_or.reduceat((codes > ord(" ")) & ~is_mark, ends[:-1] + 1)
        count = np.add.reduceat(is_mark.view(np.uint8), ends[:-1] + 1, dtype=np.uint32) + 1
        cells = pl.read_csv(
            data,
            columns=[*map(str, wanted), *names[width:]],
            separator=mark,
            eol_char=end,
            quote_char=None,
            infer_schema=False,
            empty_string_is_null=False,
            truncate_ragged_lines=True,
        )
        fits = np.isin(count, [width, self.usual_width])
        for name in names[width:]:  # after a trailing separator, there must be nothing
            fits &= (cells.drop_in_place(name).str.strip_chars() == "").to_numpy()
        numbers = pl.Series(LINE, lines, dtype=pl.UInt32)
        self.ragged.add(pl.Series(filled & ~fits), numbers, pl.Series(count))
        return cells.with_columns(numbers).filter(filled & fits)
