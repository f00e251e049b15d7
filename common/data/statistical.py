"""The files of SAS, SPSS and Stata, which pyreadstat reads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

import polars as pl
import pyreadstat

from causalrff.common.data import sas_catalog
from causalrff.common.data.frames import sliced_table
from causalrff.common.data.labels import plain_code
from causalrff.common.data.table import Table
from causalrff.common.errors import InputError
from causalrff.common.names import printable


def open_statistical(path: Path, kind: str, encoding: str | None) -> Table:
    """The file at `path`, of a `kind` such as "sav", in `encoding` if not the one that it states.

    pyreadstat makes a missing value of every code that the file declares as one.
    """
    read = partial(getattr(pyreadstat, f"read_{kind}"), path, encoding=encoding)
    with _faults(path):
        _, about = read(metadataonly=True, output_format="dict")
    header, labels = [name or "" for name in about.column_names], about.variable_value_labels
    if about.variable_to_label and (catalog := sas_catalog(path)):
        with _faults(catalog):
            _, formats = pyreadstat.read_sas7bcat(catalog, encoding, output_format="dict")
        # A column's format may end in a width, as in SEX8., and a format's own name never does.
        known = {f.upper().rstrip("."): codes for f, codes in formats.value_labels.items()}
        used = {n: f.upper().rstrip("0123456789.") for n, f in about.variable_to_label.items()}
        labels = {name: known[f] for name, f in used.items() if f in known}
    # Stata's default type, whose 0.1 would otherwise be 0.10000000149.
    single = {n: pl.Float32 for n, t in about.readstat_variable_types.items() if t == "float"}

    @lru_cache(1)
    def load(*positions: int) -> list[pl.Series]:
        names = [header[at] for at in positions]
        with _faults(path):
            frame, _ = read(usecols=names, output_format="polars")
            return [frame[name].cast(single.get(name, frame[name].dtype)) for name in names]

    def columns(positions: Sequence[int], start: int, length: int) -> list[pl.Series]:
        return [column.slice(start, length) for column in load(*positions)]

    def batches(positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        rows = len(load(*positions)[0]) if positions else 0  # a transport file does not state it
        return sliced_table(str(path), header, rows, columns, ()).batches(positions)

    by_text = {
        name: {plain_code(str(code)): label for code, label in codes.items()}
        for name, codes in labels.items()
    }
    return Table(str(path), tuple(header), batches, value_labels=by_text)


@contextmanager
def _faults(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # beside its own, it passes on those of Python's dates and codecs
        raise InputError(
            f"{path} cannot be read: {printable(str(error)[:200])}. If it is not damaged, name its "
            'encoding at the top of the mapping (encoding = "cp1252"), or save it as CSV.'
        ) from None
