"""Copying the study's columns of a checked table into a file that reads the same."""

import io
import json
from pathlib import Path

import polars as pl

from causalrff.common.data.frames import DATE_ORDERS, NUMBERS_CHECKED, VALUE_LABELS
from causalrff.common.data.reader import Reader
from causalrff.common.data.table import LINE
from causalrff.common.errors import writing


def read_cells(reader: Reader) -> pl.DataFrame:
    """The cells that `reader` uses, before they are decoded."""
    return pl.concat(reader.table.rows(reader.positions.values()), how="vertical_relaxed")


def write_cells(cells: pl.DataFrame, reader: Reader, path: Path) -> None:
    """Write `cells`, which came from `reader`, to a Parquet file at `path`."""
    positions = sorted(set(reader.positions.values()))
    columns = {reader.table.header[at]: cells[str(at)] for at in positions}
    # With its line, a patient whose cells are all missing is not taken for an empty row. The name
    # is one that no study can ask for.
    columns["\n"] = cells[LINE]
    # Through memory, because polars turns a failed write into an error of its own.
    packed = io.BytesIO()
    # One site's rows alone may not show which mark is the decimal one, or if days come first.
    metadata = {NUMBERS_CHECKED: "1", VALUE_LABELS: json.dumps(reader.table.value_labels)}
    metadata[DATE_ORDERS] = json.dumps(reader.date_orders())
    pl.DataFrame(columns).write_parquet(packed, metadata=metadata)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(packed.getbuffer())
