"""A copy of a query's rows for each run, so that a live table cannot change under it."""

import hashlib
import io
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from causalrff.common.errors import InputError
from causalrff.common.storage.durable import write_private

if TYPE_CHECKING:
    import polars as pl

    from causalrff.common.data.database import DatabaseQuery

# A daemon looks at its data every second. That many logins with a wrong password would lock an
# account, and that many slow queries would burden a clinical system.
RETRY_SECONDS = 300.0


class Snapshots:
    """Parquet files in `folder`, which only their owner can read. They outlive a restart."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._failure: tuple[DatabaseQuery | None, float, str] = None, 0.0, ""

    def file(self, run: str, query: "DatabaseQuery") -> Path:
        """Where `run` keeps the rows of `query`. A new password makes no other query."""
        return self._folder / f"{_short(run)}-{_short(query.name + query.text)}.parquet"

    def rows(self, run: str, query: "DatabaseQuery") -> "pl.DataFrame":
        """The rows that `query` gave when `run` first asked for them."""
        return _read(self._taken(run, query))

    def digest(self, run: str, query: "DatabaseQuery") -> bytes:
        """SHA-256 of the rows of `query` for `run`, in whatever order the database gave them."""
        status = (file := self._taken(run, query)).stat()
        return _digest(file, status.st_ino, status.st_size, status.st_ctime_ns)

    def share(self, run: str, query: "DatabaseQuery", others: Iterable[str]) -> None:
        """Give each of the `others` the rows of `query` that `run` has."""
        for other in others:
            write_private(self.file(other, query), self.file(run, query).read_bytes())

    def keep_only(self, runs: Iterable[str]) -> None:
        """Remove every snapshot but those of `runs`."""
        kept = set(map(_short, runs))
        for file in self._folder.glob("*.parquet"):
            if file.name.partition("-")[0] not in kept:
                file.unlink(missing_ok=True)

    def _taken(self, run: str, query: "DatabaseQuery") -> Path:
        if not (file := self.file(run, query)).exists():
            packed = io.BytesIO()
            self._query(query).write_parquet(packed)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_private(file, packed.getvalue())
        return file

    def _query(self, query: "DatabaseQuery") -> "pl.DataFrame":
        failed, when, cause = self._failure
        if failed == query and time.monotonic() < when + RETRY_SECONDS:
            raise InputError(cause)
        try:
            return query.rows()
        except InputError as error:
            self._failure = query, time.monotonic(), str(error)
            raise


def _read(file: Path) -> "pl.DataFrame":
    import polars as pl  # slow to load, and most of a steward's commands need no rows

    try:
        return pl.read_parquet(file.read_bytes())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise InputError(f"{file} is damaged. Remove it, and it is taken again.") from None


@lru_cache
def _digest(file: Path, *version: int) -> bytes:
    rows = _read(file)
    return hashlib.sha256(rows.sort(rows.get_columns()).write_csv().encode()).digest()


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
