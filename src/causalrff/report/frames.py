"""The report's tables as data frames."""

from typing import Any

import polars as pl

from causalrff.common.results import Described, Results
from causalrff.report.tables import TABLES, WITHOUT_OUTCOME, Row


def frames(found: Described) -> dict[str, pl.DataFrame]:
    """Each table of what was `found` that has rows, by the name of its CSV file without ".csv"."""
    names = TABLES if isinstance(found, Results) else WITHOUT_OUTCOME
    described: Any = found
    tables = {name.removesuffix(".csv"): list(TABLES[name](described)) for name in names}
    return {name: frame(rows) for name, rows in tables.items() if rows}


def frame(rows: list[Row]) -> pl.DataFrame:
    """The `rows` as a frame. A column that has both numbers and labels becomes text."""
    return pl.DataFrame({key: [row[key] for row in rows] for key in rows[0]}, strict=False)
