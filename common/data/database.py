"""A steward's own query on a hospital's database. Nothing from a plan ever enters it."""

from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import polars as pl
import sqlalchemy

from causalrff.common.data.numbers import cells_as_text
from causalrff.common.errors import InputError
from causalrff.common.names import printable
from causalrff.common.study import limits

_BATCH_ROWS = 20_000
# Whatever the database, nothing is committed. These two can also refuse to write at all.
_READ_ONLY = {"postgresql": "SET TRANSACTION READ ONLY", "sqlite": "PRAGMA query_only = ON"}


@dataclass(frozen=True)
class DatabaseQuery:
    """One SELECT, and where it runs."""

    url: sqlalchemy.URL = field(repr=False)
    file: Path
    text: str

    @classmethod
    def read(cls, uri: str, file: Path, folder: Path) -> "DatabaseQuery":
        """The query in `file`, for the database at `uri`. Relative paths start at `folder`."""
        try:
            # With a second @, part of the password would be taken for the host, and shown.
            url = sqlalchemy.make_url(uri if uri.count("@") < 2 else "")
        except (sqlalchemy.exc.ArgumentError, ValueError):
            raise InputError(
                "the database's URI is not valid. Write postgresql://USER@HOST:PORT/NAME or "
                "sqlite:///FILE, with %40 for any @ in a name or password."
            ) from None
        if url.drivername == "postgres":  # as psql also takes it
            url = url.set(drivername="postgresql")
        if url.get_backend_name() == "sqlite":
            url = url.set(database=str((folder / (url.database or "")).absolute()))
        file = (folder / file).absolute()
        try:
            return cls(url, file, file.read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}. Check the path.") from None
        except UnicodeError:
            raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None

    @property
    def name(self) -> str:
        """How messages name it: without the user, the password or any options."""
        url = self.url
        place = sqlalchemy.URL.create(url.drivername, None, None, url.host, url.port, url.database)
        return printable(f"the query {self.file} on {place}")

    def rows(self) -> pl.DataFrame:
        """Run it, and give every cell as text that loses nothing."""
        backend = self.url.get_backend_name()
        if backend == "sqlite" and not Path(self.url.database or "").is_file():
            raise InputError(f"{self.name} failed: there is no such database. Check the path.")
        try:
            engine = sqlalchemy.create_engine(self.url, poolclass=sqlalchemy.NullPool)
            # Without parameters, the % of a LIKE is sent as it stands.
            with engine.connect().execution_options(no_parameters=True) as connection:
                if backend in _READ_ONLY:
                    connection.exec_driver_sql(_READ_ONLY[backend])
                streaming = connection.execution_options(stream_results=True)
                return self._gather(streaming.exec_driver_sql(self.text))
        except ImportError as error:
            raise InputError(
                f"{self.name} needs the driver {error.name}. Install it with pip."
            ) from None
        except (sqlalchemy.exc.SQLAlchemyError, ValueError, TypeError) as error:
            cause = " ".join(self._without_secrets(str(getattr(error, "orig", error))).split())
            raise InputError(
                f"{self.name} failed: {printable(cause[:500])}\n"
                "Check the URI, and that the file holds one SELECT."
            ) from None

    def _gather(self, result: sqlalchemy.CursorResult[*tuple[object, ...]]) -> pl.DataFrame:
        names = list(result.keys())
        columns = [pl.Series(dtype=pl.String) for _ in names]
        for rows in result.partitions(_BATCH_ROWS):
            for column, cells in zip(columns, zip(*rows, strict=True), strict=True):
                column.append(cells_as_text(cells))
            if len(columns[0]) > limits.MAX_FILE_ROWS:
                raise InputError(
                    f"{self.name} is past the limit of {limits.MAX_FILE_ROWS:,} rows. "
                    "Select only the study's patients."
                )
        named: dict[str, pl.Series] = {}
        for name, column in zip(names, columns, strict=True):
            # A join repeats its key. Two columns that differ keep one name but for a trailing
            # space, so that a study which uses it is told that it is there twice.
            while name in named and not named[name].equals(column):
                name += " "
            named[name] = column
        return pl.DataFrame(named)

    def _without_secrets(self, message: str) -> str:
        options = self.url.normalized_query
        secrets = [
            v
            for k in options
            for v in options[k]
            if "pass" in k.lower() or "pwd" in (k + v).lower()
        ]
        for secret in filter(None, [self.url.password, *secrets]):
            message = message.replace(secret, "***").replace(quote(secret, safe=""), "***")
        return message
