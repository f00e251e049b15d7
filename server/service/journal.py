"""Resume by replay: replies are stored before they are used, and read back after a crash."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

from causalrff import __version__
from causalrff.common.errors import SiteError
from causalrff.common.queries.base import Query, ReplyT, RequestT
from causalrff.common.records import Arrays, Record
from causalrff.common.storage.durable import DamagedError, Database
from causalrff.proto.arrays import from_bytes, to_bytes
from causalrff.proto.codes import meaning
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.federation import Federation

_SCHEMA = """
CREATE TABLE IF NOT EXISTS header (site TEXT PRIMARY KEY, fingerprint BLOB);
CREATE TABLE IF NOT EXISTS stages (name TEXT PRIMARY KEY, release TEXT, result BLOB);
CREATE TABLE IF NOT EXISTS replies (round INTEGER, request BLOB, site TEXT, reply BLOB);
"""


class Journal(Federation):
    """It holds each finished stage's result, and the rounds of the stage under way."""

    def __init__(self, path: Path, federation: Federation) -> None:
        self.sites = federation.sites
        self._federation = federation
        self._database = Database(path, _SCHEMA)
        # Another release may mean something else by the same arrays.
        self._database.rows("DELETE FROM stages WHERE release != ?", __version__)
        self._stage = ""
        self._round = 0
        self._stored: dict[int, tuple[bytes, int, int]] = {}  # request's hash, first and last row

    def close(self) -> None:
        self._database.close()

    def hold_to(self, fingerprints: Mapping[str, bytes]) -> None:
        """Note the state of each site's data, which must be the same whenever the run resumes."""
        with self._database.transaction():
            noted = dict(map(tuple, self._database.rows("SELECT * FROM header")))
            for site, fingerprint in sorted(fingerprints.items()):
                if site not in noted:
                    self._database.rows("INSERT INTO header VALUES (?, ?)", site, fingerprint)
                elif noted[site] != fingerprint:
                    raise SiteError(site, meaning(wire.DATA_CHANGED))

    def stage(self, name: str, run: Callable[[], Arrays]) -> Arrays:
        database = self._database
        if finished := database.row("SELECT result FROM stages WHERE name = ?", name):
            return _unseal(finished["result"])
        rounds = database.rows(
            "SELECT round, request, min(rowid), max(rowid) FROM replies GROUP BY round"
        )
        self._stage, self._round = name, 0
        self._stored = {index: (request, first, last) for index, request, first, last in rounds}
        result = run()
        with database.transaction():
            database.rows("DELETE FROM replies")
            database.rows("INSERT INTO stages VALUES (?, ?, ?)", name, __version__, _seal(result))
        return result

    def ask(
        self, operation: Query[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        database, asked = self._database, self._hash(operation.name, requests)
        index, self._round = self._round, self._round + 1
        if index in self._stored:
            stored, *span = self._stored[index]
            if stored == asked:
                rows = database.rows("SELECT * FROM replies WHERE rowid BETWEEN ? AND ?", *span)
                return {r["site"]: operation.reply.from_arrays(_unseal(r["reply"])) for r in rows}
            # The stage has taken another path, so the rest of what is stored answers nothing.
            database.rows("DELETE FROM replies WHERE round >= ?", index)
            self._stored = {}
        replies = self._federation.ask(operation, requests)
        with database.transaction():
            for site, reply in replies.items():
                row = index, asked, site, _seal(reply.arrays())
                database.rows("INSERT INTO replies VALUES (?, ?, ?, ?)", *row)
        return replies

    def _hash(self, operation: str, requests: Mapping[str, Record]) -> bytes:
        hasher = hashlib.sha256(f"{__version__}\n{self._stage}\n{operation}\n".encode())
        for site in sorted(requests):
            hasher.update(site.encode() + requests[site].digest)
        return hasher.digest()


def discard_journal(path: Path) -> None:
    """Delete the journal at `path`, with the files that SQLite keeps beside it."""
    for file in sorted(path.parent.glob(f"{path.name}*"), reverse=True):
        file.unlink(missing_ok=True)


def _seal(arrays: Arrays) -> bytes:
    data = to_bytes(arrays)
    return hashlib.sha256(data).digest() + data


def _unseal(sealed: bytes) -> Arrays:
    if sealed[:32] != hashlib.sha256(sealed[32:]).digest():
        raise DamagedError("an entry does not match its checksum")
    return from_bytes(sealed[32:])
