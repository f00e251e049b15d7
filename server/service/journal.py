"""Resume by replay: own replies and totals are stored before they are used, and read back."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from causalrff.common.errors import SiteError
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import OwnQuery, ReplyT, RequestT, SummedQuery
from causalrff.common.records import Arrays, Record
from causalrff.common.storage.durable import DamagedError, Database
from causalrff.proto.arrays import from_bytes, to_bytes
from causalrff.proto.codes import meaning
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.federation import Federation, Total

# The kinds of entry: a site's fingerprint, a finished stage, and a round of the stage under way.
_SCHEMA = """
CREATE TABLE entries (kind TEXT, name TEXT, checksum BLOB, data BLOB);
CREATE UNIQUE INDEX by_name ON entries (kind, name);
"""


class Journal(Federation):
    """A `federation` whose rounds are stored at `path`. It never sees a masked reply.

    It holds each finished stage's result, and the rounds of the stage under way. An entry that is
    not as it was written raises `DamagedError`. An entry outlives a kill, but a power cut may take
    the last few. Those rounds are then asked again, and sites answer from their audit logs.
    """

    def __init__(self, path: Path, federation: Federation) -> None:
        self.study = federation.study
        self._federation = federation
        self._database = Database(path, _SCHEMA, synced=False)
        self._stage = ""

    def close(self) -> None:
        """Close the file."""
        self._database.close()

    def hold_to(self, fingerprints: Mapping[str, bytes]) -> None:
        """Note each site's `fingerprints`, which must be the same whenever the run resumes."""
        with self._database.transaction():
            for site, fingerprint in sorted(fingerprints.items()):
                if (noted := self._read("site", site)) is None:
                    self._write("site", site, fingerprint)
                elif noted != fingerprint:
                    raise SiteError(site, meaning(wire.DATA_CHANGED))

    def stage(self, name: str, run: Callable[[], Arrays]) -> Arrays:
        if (finished := self._read("stage", name)) is not None:
            return from_bytes(finished)
        self._stage = name
        result = run()
        with self._database.transaction():
            self._database.rows("DELETE FROM entries WHERE kind = 'round'")
            self._write("stage", name, to_bytes(result))
        return result

    def each(
        self, query: OwnQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        name, sites = self._round(query.name, requests), sorted(requests)
        if (stored := self._read("round", name)) is not None:
            found = _split(stored)
            return {s: query.reply.from_arrays(found.get(at, {})) for at, s in enumerate(sites)}
        replies = self._federation.each(query, requests)
        self._write("round", name, _join([replies[site].arrays() for site in sites]))
        return replies

    def total(
        self, query: SummedQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[Members, Total[ReplyT]]:
        name, totals = self._round(query.name, requests), {}
        if (stored := self._read("round", name)) is not None:
            for _, arrays in sorted(_split(stored).items()):
                members, receipts = tuple(arrays.pop("#members").tolist()), arrays.pop("#receipts")
                totals[members] = Total(query.reply.from_arrays(arrays), receipts)
            return totals
        totals = self._federation.total(query, requests)
        entries = [
            total.value.arrays()
            | {"#members": np.array(members, np.int64), "#receipts": total.receipts}
            for members, total in totals.items()
        ]
        self._write("round", name, _join(entries))
        return totals

    def _round(self, query: str, requests: Mapping[str, Record]) -> str:
        """A round goes by what it asks, since a site answers the same request in the same way."""
        hasher = hashlib.sha256(f"{self._stage}\n{query}\n".encode())
        for site in sorted(requests):
            hasher.update(site.encode() + requests[site].digest)
        return hasher.hexdigest()

    def _read(self, kind: str, name: str) -> bytes | None:
        statement = "SELECT checksum, data FROM entries WHERE kind = ? AND name = ?"
        if not (row := self._database.row(statement, kind, name)):
            return None
        checksum, data = row
        if not isinstance(data, bytes) or checksum != _checksum(name, data):
            raise DamagedError(f"{self._database.path}: an entry does not match its checksum")
        return data

    def _write(self, kind: str, name: str, data: bytes) -> None:
        row = kind, name, _checksum(name, data), data
        self._database.rows("INSERT INTO entries VALUES (?, ?, ?, ?)", *row)


def discard_journal(path: Path) -> None:
    """Delete the journal at `path`, with the files that SQLite keeps beside it."""
    for file in sorted(path.parent.glob(f"{path.name}*"), reverse=True):
        file.unlink(missing_ok=True)


def _checksum(name: str, data: bytes) -> bytes:
    hasher = hashlib.sha256(name.encode())
    hasher.update(data)
    return hasher.digest()


def _join(entries: list[Arrays]) -> bytes:
    return to_bytes({f"{at} {k}": a for at, entry in enumerate(entries) for k, a in entry.items()})


def _split(data: bytes) -> dict[int, Arrays]:
    entries: dict[int, Arrays] = {}
    for key, array in from_bytes(data).items():
        at, _, name = key.partition(" ")
        entries.setdefault(int(at), {})[name] = array
    return entries
