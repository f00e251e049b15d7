"""Writing a table's own columns, followed by new ones."""

import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from causalrff.common.data.spreadsheet import FORMULA, SIGNED_NUMBER, keep_as_text
from causalrff.common.data.table import Table, plain
from causalrff.common.errors import InputError
from causalrff.common.names import listed, tidy
from causalrff.common.records import Array
from causalrff.common.storage.durable import sync_files

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def check_output(out: Path, table: Table, added: Sequence[str], inputs: Iterable[Path]) -> None:
    """Refuse an `out` that is among `inputs`, or a `table` that has the `added` columns."""
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise InputError(f"{out} is one of the inputs, and would be lost. Choose another name.")
    if out.is_dir() or out.suffix.lower() not in (*_SEPARATORS, ".parquet"):
        raise InputError(f"{out} cannot be written. Name a .csv, .tsv or .parquet file.")
    if taken := [name for name in added if table.positions(name)]:
        raise InputError(
            f"{table.name} already has {listed(taken)}, which the new columns would repeat. "
            "Rename or remove them."
        )


def write_beside(table: Table, added: Mapping[str, Array], out: Path) -> None:
    """Write `table` and the `added` columns to `out`, which is replaced whole or not at all."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent) as folder:
            draft = Path(folder) / "draft"
            _write(_extended(table, added), draft, _SEPARATORS.get(out.suffix.lower()))
            sync_files(Path(folder))
            draft.replace(out)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror or error}.") from None


def _extended(table: Table, added: Mapping[str, Array]) -> Iterator[pl.DataFrame]:
    named = [at for at, name in enumerate(table.header) if tidy(name)]
    names = _distinct(table.header[: max(named, default=-1) + 1])
    start = 0
    for batch in table.batches(range(len(names))):
        own = {name: batch[str(position)] for position, name in enumerate(names)}
        new = {name: values[start : start + batch.height] for name, values in added.items()}
        start += batch.height
        yield pl.DataFrame(own | new, nan_to_null=True)


def _distinct(header: Sequence[str]) -> list[str]:
    """The header's names, with its place added to any that is blank or repeated."""
    names: dict[str, None] = {}
    for place, name in enumerate(header, 1):
        name = name if tidy(name) else f"column_{place}"
        while name in names:
            name += f"_{place}"
        names[name] = None
    return list(names)


def _write(batches: Iterable[pl.DataFrame], path: Path, separator: str | None) -> None:
    with path.open("wb") as file:
        if separator is None:
            # Through memory, because polars turns a failed write into an error of its own.
            packed = io.BytesIO()
            pl.concat(batches, how="vertical_relaxed").write_parquet(packed)
            file.write(packed.getbuffer())
            return
        for number, batch in enumerate(batches):
            safe = pl.DataFrame(list(map(plain, batch)))
            safe = safe.select(_as_text(safe))
            safe.columns = _distinct([keep_as_text(name) for name in batch.columns])
            safe.write_csv(file, separator=separator, include_header=number == 0)


def _as_text(batch: pl.DataFrame) -> Iterator[pl.Expr]:
    """`keep_as_text` for every cell at once. A blank is written bare, not as a pair of quotes."""
    for position, column in enumerate(batch):
        cell = pl.nth(position)
        if column.dtype == pl.String:
            runs = cell.str.contains(FORMULA) & ~cell.str.contains(SIGNED_NUMBER)
            cell = pl.when(runs).then("'" + cell).when(cell != "").then(cell)
        yield cell.alias(str(position))
