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

import polars as pl

from causalrff.common.data.faults import Fault
from causalrff.common.data.header import SAMPLE_ROWS, Header, find_header
from causalrff.common.data.table import LINE, Table
from causalrff.common.errors import InputError
from causalrff.common.names import counted, tidy
from causalrff.common.study import limits

_BLOCK = 2**24  # characters
_UNQUOTED = "\x1f"  # stands between cells once their quotes are gone
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030"]
_ENCODINGS += [f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949, 950)]
# Below this, chardet has recognised no pair of letters, and takes the é of "café" for Thai.
_LEAST_CONFIDENCE = 0.01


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

    if b"\0" not in sample:
        # Among thousands of plain rows, a header's few accents would count for nothing.
        sample = b"".join(line for line in sample.splitlines(keepends=True) if not line.isascii())
    found = chardet.detect(sample, include_encodings=_ENCODINGS)
    # One kind of accent fits most code pages, of which the Western one is by far the commonest.
    told = found["confidence"] >= _LEAST_CONFIDENCE and len({b for b in sample if b > 127}) != 1
    codec = (found["encoding"] or "cp1252").lower()
    return codec if told or codec.startswith("utf") else "cp1252"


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
    """polars splits the cells, once the csv module has taken off any quotes.

    `polars.read_csv` cannot do both: it fills short rows without a word, names no line, and
    refuses a file for one height of 5'11".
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
                if '"' in block:
                    records, done = self._unquote(block, rest, done)
                else:
                    lines = pl.Series("record", [block.removesuffix("\n")]).str.split("\n")[0]
                    records = lines.to_frame("record").with_row_index(LINE, done + 1)
                    done += records.height
                yield self._split(records, _UNQUOTED if '"' in block else self.separator, positions)

    def _unquote(self, block: str, rest: Iterator[str], done: int) -> tuple[pl.DataFrame, int]:
        """The block's records, of which the last may run on into `rest`, and the lines read."""
        block = re.sub(f'" +(?=[{self.separator}\n]|$)', '"', block.replace(_UNQUOTED, " "))
        lines = [line + "\n" for line in block.removesuffix("\n").split("\n")]
        # Strict, or a stray quote would swallow the patients up to the next one.
        reader = csv.reader(
            chain(lines, rest), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        starts, records = [], []
        try:
            while reader.line_num < len(lines):
                starts.append(done + reader.line_num + 1)
                records.append(_UNQUOTED.join(next(reader)))
        except csv.Error:
            raise InputError(
                f'{self.path}, line {starts[-1]}: a quote (") opens a cell and does not close it '
                'at its end. Remove it, or quote the whole cell and double ("") the quotes inside.'
            ) from None
        frame = pl.DataFrame({LINE: pl.Series(starts, dtype=pl.UInt32), "record": records})
        return frame, done + reader.line_num

    def _split(self, rows: pl.DataFrame, mark: str, positions: Sequence[int]) -> pl.DataFrame:
        record, width = pl.col("record"), len(self.header.names)
        rows = rows.filter(record.str.contains(rf"[^\s\x00\x1a{mark}]"))
        count = rows["record"].str.count_matches(mark, literal=True) + 1
        fits = count == width
        if self.usual_width != width:
            filled = rows["record"].str.strip_chars_end(mark + " ").str.count_matches(f"[{mark}]")
            fits |= (count == self.usual_width) & (filled < width)
        self.ragged.add(~fits, rows[LINE], count)
        cells = record.str.split_exact(mark, max(positions, default=0))
        rows = rows.filter(fits).select(LINE, cells)
        return rows.select(LINE, *(record.struct[at].alias(str(at)) for at in positions))
