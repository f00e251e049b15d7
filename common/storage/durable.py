"""State that outlives a crash: private files written whole, databases, and folder locks."""

import os
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from causalrff.common.errors import InputError, RunError, writing

# SQLite's results that speak of the disk, or of another process, and not of the file's contents.
_NOT_DAMAGE = "FULL", "IOERR", "CANTOPEN", "READONLY", "PERM", "BUSY", "LOCKED", "NOMEM", "PROTOCOL"


class DamagedError(OSError):
    """A database's contents are not what was written, so waiting for the disk cannot help."""


def write_private(path: Path, data: bytes) -> None:
    """Replace the file `path` by `data` in one step. Only its owner can ever read it."""
    with writing(path):
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
            sync_names(path.parent)
        finally:
            Path(draft).unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Gives a draft to fill with files. It becomes `path` once all of them are on the disk."""
    draft = path.with_name(f".{path.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    with writing(path):
        draft.mkdir(parents=True)
        yield draft
        sync_files(draft)
        draft.rename(path)
        sync_names(path.parent)


def sync_files(folder: Path) -> None:
    """Wait until the files in `folder`, and their names, are on the disk."""
    for file in folder.iterdir():
        with file.open("r+b") as opened:
            os.fsync(opened.fileno())
    sync_names(folder)


def sync_names(folder: Path) -> None:
    """Wait until the names in `folder` are on the disk, so that no power cut undoes a rename."""
    # Windows cannot open a folder.
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Database:
    """The SQLite file `path`, made with `schema` if it is new. Threads may share it.

    Each of `migrations` takes it from one format to the next, and is applied when it is opened.
    A commit is on the disk when it returns, and any failure of the storage is an `OSError`.
    If it is not `synced`, a power cut may undo the latest commits, though it damages nothing.
    Statements keep to SQLite 3.26, which is what RHEL 8 has.
    """

    def __init__(self, path: Path, schema: str, *migrations: str, synced: bool = True) -> None:
        self.path = path
        self._lock = threading.RLock()
        if not path.exists():
            path.touch(mode=0o600)
        with self._guard():
            self._connection = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self._connection.row_factory = sqlite3.Row
        steps = schema, *migrations
        if (found := self._format()) > len(steps):
            raise InputError(f"{path} is from a newer version of CausalRFF. Upgrade to use it.")
        self.rows("PRAGMA journal_mode = WAL")
        self.rows(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
        if found < len(steps):
            with self.transaction():
                # Asked again, since another process may have been quicker.
                for statement in ";".join(steps[self._format() :]).split(";"):
                    self.rows(statement)
                self.rows(f"PRAGMA user_version = {len(steps)}")

    def _format(self) -> int:
        return int(self.row("PRAGMA user_version")[0])

    def rows(self, statement: str, *values: object) -> list[Any]:
        """The rows of one `statement`, given its `values`. Outside a transaction it commits."""
        with self._guard():
            return self._connection.execute(statement, values).fetchall()

    def row(self, statement: str, *values: object) -> Any:
        """The first row of `statement`, given its `values`, or None."""
        return next(iter(self.rows(statement, *values)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The block's statements commit together or not at all. An inner block joins the outer."""
        with self._guard():
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield

    def close(self) -> None:
        """Close the connection."""
        with self._guard():
            self._connection.close()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                name = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
                kind = OSError if name.startswith(_NOT_DAMAGE) else DamagedError
                raise kind(f"{self.path}: {error}") from error


@contextmanager
def sole_use(lock: Path, otherwise: str, patience: float = 1.0) -> Iterator[None]:
    """Hold the file `lock` for the block. The lock dies with the process.

    If another process still holds it after `patience` seconds, raises `RunError(otherwise)`.
    A file that cannot be written raises `OSError`.
    """
    from filelock import FileLock, Timeout  # slow to load, and only the two services need it

    try:
        held = FileLock(lock, timeout=patience, mode=0o600).acquire()
    except Timeout:
        raise RunError(otherwise) from None
    with held:
        yield
