"""The audit log: every reply, before any masking, and every decision, in a chain of hashes."""

import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Literal

from causalrff.common.errors import RunError
from causalrff.common.storage.durable import Database
from causalrff.proto.channels import PROTOCOL

SCHEMA = """
CREATE TABLE IF NOT EXISTS audit (
    number INTEGER PRIMARY KEY, time REAL, event TEXT, plan TEXT, run TEXT, subject TEXT,
    request TEXT, hash TEXT, reply BLOB);
"""
MIGRATION = """
ALTER TABLE audit ADD COLUMN protocol INTEGER;
ALTER TABLE audit ADD COLUMN summed_over INTEGER;
"""

Event = Literal["approved", "withdrawn", "replied", "repeated", "refused", "ended"]


@dataclass(frozen=True)
class AuditEntry:
    """One event in the log. Its `hash` covers it and every entry before it."""

    number: int
    time: float
    event: Event
    plan: str
    run: str
    subject: str  # the query, or the code of a refusal, or the state in which a run ended
    request: str  # its digest
    hash: str
    reply: bytes  # a serialised Record; a repeat has none, since it sends its original's again
    # Of a reply or a repeat, unless release 0.1.0 sent it, which masked nothing:
    protocol: int | None
    summed_over: int | None  # how many sites were in its total; 1 for a site's own figures

    @property
    def masked(self) -> bool:
        """Whether the coordinator could read this reply only in a total with other sites'."""
        return (self.summed_over or 1) > 1


class AuditLog:
    """The log in a site's `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def append(
        self,
        event: Event,
        plan: str,
        run: str = "",
        subject: str = "",
        request: str = "",
        reply: bytes = b"",
        summed_over: int | None = None,
    ) -> int:
        """Log an `event` of the `plan` with this hash, and give the new entry's number.

        `run`, `subject`, `request`, `reply` and `summed_over` are as in `AuditEntry`. The entry is
        on the disk once any enclosing transaction ends.
        """
        with self._database.transaction():
            last = self._database.row("SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1")
            number, previous = (last["number"] + 1, last["hash"]) if last else (1, "")
            facts = number, time.time(), event, plan, run, subject, request
            how = int(PROTOCOL) if summed_over else None, summed_over
            row = *facts, _link(previous, facts, reply, how), reply, *how
            self._database.rows("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
        return number

    def reply(self, number: int) -> bytes:
        """The reply in the entry with this `number`."""
        return bytes(self._database.row("SELECT reply FROM audit WHERE number = ?", number)[0])

    def replies(self, run: str, *, any_protocol: bool) -> dict[tuple[str, str], int]:
        """The number of the entry that answered each request of a `run`, by query and digest.

        Replies under an earlier protocol are left out, unless `any_protocol` is true.
        """
        rows = self._database.rows(
            "SELECT subject, request, number FROM audit "
            "WHERE run = ? AND event = 'replied' AND (? OR protocol = ?)",
            *(run, any_protocol, int(PROTOCOL)),
        )
        return {(name, digest): number for name, digest, number in rows}

    def verified(self) -> Iterator[AuditEntry]:
        """Every entry in turn. Raises `RunError` at the first that does not follow the last."""
        number, previous = 0, ""
        query = "SELECT * FROM audit WHERE number > ? ORDER BY number LIMIT 32"
        while rows := self._database.rows(query, number):
            for entry in (AuditEntry(*row) for row in rows):
                number += 1
                facts, how = astuple(entry)[:-4], (entry.protocol, entry.summed_over)
                intact = entry.number == number and isinstance(entry.reply, bytes)
                if not intact or entry.hash != _link(previous, facts, entry.reply, how):
                    raise RunError(
                        f"{self._database.path}: the audit log's chain is broken at entry "
                        f"{number}, which was changed or removed. The entries before it are intact."
                    )
                previous = entry.hash
                yield entry


def _link(previous: str, facts: tuple[object, ...], reply: bytes, how: tuple[object, ...]) -> str:
    if how != (None, None):  # so the entries of release 0.1.0 keep their hashes
        facts += how
    hasher = hashlib.sha256(json.dumps([previous, *facts], default=repr).encode())
    hasher.update(reply)
    return hasher.hexdigest()
