"""The columns that name things: `id`, to refuse a patient who is there twice, and `cluster`."""

from collections.abc import Iterator

import polars as pl

from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import Field
from causalrff.common.data.labels import MISSING_WORDS, Labels, is_missing_word, plain_code
from causalrff.common.names import fold
from causalrff.common.records import Array


def id_text(cells: pl.Series) -> pl.Series:
    """The ids in some `cells`, whether they were stored as text or as numbers. 007 is not 7."""
    return cells.cast(pl.String).str.strip_chars().str.strip_suffix(".0").fill_null("")


class Identities:
    """Gathers the ids in a `field`."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self._seen: list[pl.DataFrame] = []
        self._absent = Fault(
            field.subject, "no patient id", "Give every patient one, or remove the rows."
        )

    def add(self, cells: pl.Series, lines: pl.Series, sites: Array, checked: pl.Series) -> None:
        """Note the `cells` of the `checked` rows, with their `lines` and `sites`."""
        ids = id_text(cells)
        absent = ids.str.to_lowercase().is_in(list(MISSING_WORDS))
        self._absent.add(absent & checked, lines, ids)
        seen = pl.DataFrame({"id": ids, "line": lines, "site": sites})
        self._seen.append(seen.filter(checked & ~absent))

    def faults(self) -> Iterator[Fault]:
        """After reading: the ids that are missing, and those that a site has twice."""
        yield self._absent
        if not self._seen:
            return
        seen = pl.concat(self._seen)
        twice = seen.filter(pl.struct("site", "id").is_duplicated())
        twice = twice.sort(pl.col("line").min().over("site", "id"), "line")
        fault = Fault(
            self.field.subject,
            "a duplicate patient",
            "Keep one row for each patient, such as the first admission.",
        )
        fault.add(twice["id"].is_not_null(), twice["line"], twice["id"])
        yield fault


class ClusterDecoder:
    """Reads the label of each row's cluster, in one spelling."""

    def __init__(self, field: Field) -> None:
        self.field = field
        self._codes = Labels(field.mapping.codes)
        self.absent = Fault(
            field.subject, "no cluster", "Give every patient one, or remove the rows."
        )

    def decode(self, cells: pl.Series, lines: pl.Series, kept: pl.Series) -> pl.Series:
        """The labels in `cells`. One that is missing in a `kept` row is noted, with its line."""
        cells = cells.cast(pl.String).fill_null("")
        readings = {cell: self._read(cell) for cell in cells.unique()}
        labels = cells.replace_strict(readings, return_dtype=pl.String)
        self.absent.add(labels.is_null() & kept, lines, cells)
        return labels

    def _read(self, cell: str) -> str | None:
        mapping = self.field.mapping
        if mapping.codes and (code := self._codes.find(cell)) is not None:
            cell = mapping.values.get(code, "")
        return None if is_missing_word(cell) else fold(plain_code(cell))
