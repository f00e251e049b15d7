"""The study's `id` column. It is read only to refuse a patient who is there twice."""

from collections.abc import Iterator

import polars as pl

from causalrff.common.data.decoders import subject
from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import Field
from causalrff.common.data.labels import MISSING_WORDS
from causalrff.common.records import Array


class Identities:
    def __init__(self, field: Field) -> None:
        self.field = field
        self._seen: list[pl.DataFrame] = []
        self._absent = Fault(
            subject(field), "no patient id", "Give every patient one, or remove the rows."
        )

    def add(self, cells: pl.Series, lines: pl.Series, sites: Array, checked: pl.Series) -> None:
        ids = cells.cast(pl.String).str.strip_chars().str.strip_suffix(".0").fill_null("")
        absent = ids.str.to_lowercase().is_in(list(MISSING_WORDS))
        self._absent.add(absent & checked, lines, ids)
        seen = pl.DataFrame({"id": ids, "line": lines, "site": sites})
        self._seen.append(seen.filter(checked & ~absent))

    def faults(self) -> Iterator[Fault]:
        yield self._absent
        if not self._seen:
            return
        seen = pl.concat(self._seen)
        twice = seen.filter(pl.struct("site", "id").is_duplicated())
        twice = twice.sort(pl.col("line").min().over("site", "id"), "line")
        fault = Fault(
            subject(self.field),
            "a duplicate patient",
            "Keep one row for each patient, such as the first admission.",
        )
        fault.add(twice["id"].is_not_null(), twice["line"], twice["id"])
        yield fault
