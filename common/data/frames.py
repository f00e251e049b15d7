"""Parquet files and data frames, whose columns already have names and types."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from causalrff.common.data.numbers import cells_as_text
from causalrff.common.data.table import EMPTY, LINE, Table
from causalrff.common.errors import InputError

# Keys of the metadata in a Parquet file that `extract` wrote.
NUMBERS_CHECKED = "causalrff.numbers_checked"
DATE_ORDERS = "causalrff.date_orders"
VALUE_LABELS = "causalrff.value_labels"
BATCH_CELLS = 2_000_000

Slicer = Callable[[Sequence[int], int, int], list[pl.Series]]  # positions, first row, rows


def open_parquet(path: Path) -> Table:
    """The Parquet file at `path`."""
    # Otherwise polars refuses the whole file for one column of times at +05:30.
    os.environ["POLARS_IGNORE_TIMEZONE_PARSE_ERROR"] = "1"
    with _parquet_faults(path), path.open("rb") as file:
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        schema, rows = scan.collect_schema(), scan.select(pl.len()).collect().item()
        metadata = pl.read_parquet_metadata(file)
        labels, orders = (json.loads(metadata.get(k, "{}")) for k in (VALUE_LABELS, DATE_ORDERS))

    def columns(positions: Sequence[int], start: int, length: int) -> list[pl.Series]:
        with _parquet_faults(path):
            return scan.slice(start, length).select(pl.nth(positions)).collect().get_columns()

    # To tell an empty row, columns of rarer types are not risked: polars cannot load them all.
    usual = [
        at for at, t in enumerate(schema.values()) if t in (pl.String, pl.Float64) or t.is_integer()
    ]
    table = sliced_table(str(path), schema.names(), rows, columns, usual)
    checked = NUMBERS_CHECKED in metadata
    return replace(table, numbers_checked=checked, value_labels=labels, date_orders=orders)


@contextmanager
def _parquet_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError):
        raise InputError(f"{path} is a damaged Parquet file. Export it again.") from None


def open_frame(frame: Any, name: str) -> Table:
    """A pandas or polars `frame`, which messages call `name`."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame = frame.lazy().collect()
    elif not (hasattr(frame, "iloc") and hasattr(frame, "columns")):
        raise InputError(
            f"{name} is a {type(frame).__name__}, which has no named columns. "
            "Give a file's path, or a pandas or polars data frame."
        )
    elif levels := [n for n in frame.index.names if n is not None and n not in frame.columns]:
        frame = frame.reset_index(levels)

    def columns(positions: Sequence[int], start: int, length: int) -> list[pl.Series]:
        if isinstance(frame, pl.DataFrame):
            return [frame.to_series(at).slice(start, length) for at in positions]
        return [_from_pandas(frame.iloc[start : start + length, at]) for at in positions]

    header = [str(column) for column in frame.columns]
    return sliced_table(name, header, len(frame), columns, range(len(header)))


def _from_pandas(column: Any) -> pl.Series:
    """By way of numpy, since polars' own conversion needs pyarrow."""
    if column.dtype.kind in "iuf":
        single = "float32" in str(column.dtype).lower()  # plain, nullable or sparse
        values = column.to_numpy(dtype="float32" if single else "float64", na_value=float("nan"))
        # Long patient numbers would collide as floats.
        if column.dtype.kind == "f" or not (abs(values) > 2**53).any():
            return pl.Series(values, nan_to_null=True)
    cells = zip(column.tolist(), column.isna().tolist(), strict=True)
    return cells_as_text([None if missing else cell for cell, missing in cells])


def sliced_table(
    name: str, header: Sequence[str], rows: int, columns: Slicer, telling: Sequence[int]
) -> Table:
    """A table called `name`, of `rows` rows under `header`, which `columns` reads in slices.

    A row is empty if it has nothing in the columns that are read, nor at the `telling` positions.
    """

    def batches(positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        step = max(1, BATCH_CELLS // max(1, len(positions)))
        for start in range(0, rows, step):
            length = min(step, rows - start)
            lines = pl.int_range(start + 1, start + length + 1, dtype=pl.UInt32, eager=True)
            cells = columns(positions, start, length)
            empty = pl.select(
                pl.all_horizontal(lines > 0, *(c.is_null() for c in cells))
            ).to_series()
            for column in columns(telling, start, length) if empty.any() else ():
                empty &= column.is_null()
            named = dict(zip(map(str, positions), cells, strict=True))
            yield pl.DataFrame({LINE: lines, EMPTY: empty, **named})

    return Table(name, tuple(header), batches, height=rows)
