"""Parquet files and data frames, whose columns already have names and types."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import polars as pl

from causalrff.common.data.table import BATCH_CELLS, EMPTY, LINE, Table, check_rows
from causalrff.common.errors import InputError

NUMBERS_CHECKED = "causalrff.numbers_checked"  # a key of a Parquet file's metadata

Slicer = Callable[[Sequence[int], int, int], list[pl.Series]]  # positions, first row, rows


def open_parquet(path: Path) -> Table:
    with _parquet_faults(path):
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        header, rows = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
        with path.open("rb") as file:
            checked = NUMBERS_CHECKED in pl.read_parquet_metadata(file)

    def columns(positions: Sequence[int], start: int, length: int) -> list[pl.Series]:
        with _parquet_faults(path):
            return scan.slice(start, length).select(pl.nth(positions)).collect().get_columns()

    return _table(str(path), header, rows, columns, checked)


@contextmanager
def _parquet_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError(f"{path} is a damaged Parquet file. Export it again.") from None


def open_frame(frame: Any, name: str) -> Table:
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return _table(
            name,
            frame.columns,
            frame.height,
            lambda positions, start, rows: [
                frame.to_series(p).slice(start, rows) for p in positions
            ],
        )
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        if levels := [n for n in frame.index.names if n is not None and n not in frame.columns]:
            frame = frame.reset_index(levels)
        return _table(
            name,
            [str(column) for column in frame.columns],
            len(frame),
            lambda positions, start, rows: [
                _from_pandas(frame.iloc[start : start + rows, p]) for p in positions
            ],
        )
    raise InputError(
        f"{name} is a {type(frame).__name__}, which has no named columns. "
        "Give a file's path, or a pandas or polars data frame."
    )


def _from_pandas(column: Any) -> pl.Series:
    """By way of numpy, since polars' own conversion needs pyarrow."""
    if column.dtype.kind in "iuf":
        single = "float32" in str(column.dtype).lower()  # plain, nullable or sparse
        values = column.to_numpy(dtype="float32" if single else "float64", na_value=float("nan"))
        # Long patient numbers would collide as floats.
        if column.dtype.kind == "f" or not (abs(values) > 2**53).any():
            return pl.Series(values, nan_to_null=True)
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return pl.Series([None if gap else str(cell) for cell, gap in cells], dtype=pl.String)


def _table(
    name: str, header: Sequence[str], rows: int, columns: Slicer, checked: bool = False
) -> Table:
    check_rows(name, rows)

    def batches(positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        step = max(1, BATCH_CELLS // max(1, len(positions)))
        for start in range(0, rows, step):
            length = min(step, rows - start)
            lines = pl.int_range(start + 1, start + length + 1, dtype=pl.UInt32, eager=True)
            cells = columns(positions, start, length) if positions else []
            batch = pl.DataFrame(
                {LINE: lines, **dict(zip(map(str, positions), cells, strict=True))}
            )
            empty = _all_null(batch.drop(LINE).get_columns(), length)
            if empty.any():
                empty = _all_null(columns(range(len(header)), start, length), length)
            yield batch.with_columns(empty.alias(EMPTY))

    return Table(name, tuple(header), batches, numbers_checked=checked)


def _all_null(columns: list[pl.Series], rows: int) -> pl.Series:
    everywhere = pl.repeat(True, rows, eager=True)
    return reduce(lambda empty, column: empty & column.is_null(), columns, everywhere)
