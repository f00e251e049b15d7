"""The audit log: every reply, byte for byte, and every decision, in a chain of hashes."""

import hashlib
import json
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Literal

from causalrff.common.errors import RunError
from causalrff.common.storage.durable import Database

SCHEMA = """
CREATE TABLE IF NOT EXISTS audit (
    number INTEGER PRIMARY KEY, time REAL, event TEXT, plan TEXT, run TEXT, subject TEXT,
    request TEXT, hash TEXT, reply BLOB);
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
    ) -> int:
        """Log an `event` of the `plan` with this hash, and give the new entry's number.

        `run`, `subject`, `request` and `reply` are as in `AuditEntry`. The entry is on the disk
        once any enclosing transaction ends.
        """
        with self._database.transaction():
            last = self._database.row("SELECT number, hash FROM audit ORDER BY number DESC LIMIT 1")
            number, previous = (last["number"] + 1, last["hash"]) if last else (1, "")
            facts = number, time.time(), event, plan, run, subject, request
            row = *facts, _link(previous, facts, reply), reply
            self._database.rows("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", *row)
        return number

    def reply(self, number: int) -> bytes:
        """The reply in the entry with this `number`."""
        return bytes(self._database.row("SELECT reply FROM audit WHERE number = ?", number)[0])

    def replies(self, run: str) -> dict[tuple[str, str], int]:
        """The number of the entry that answered each request of a `run`, by query and digest."""
        query = "SELECT subject, request, number FROM audit WHERE run = ? AND event = 'replied'"
        return {(name, digest): number for name, digest, number in self._database.rows(query, run)}

    def verified(self) -> Iterator[AuditEntry]:
        """Every entry in turn. Raises `RunError` at the first that does not follow the last."""
        number, previous = 0, ""
        query = "SELECT * FROM audit WHERE number > ? ORDER BY number LIMIT 32"
        while rows := self._database.rows(query, number):
            for entry in (AuditEntry(*row) for row in rows):
                number += 1
                facts = astuple(entry)[:-2]
                intact = entry.number == number and isinstance(entry.reply, bytes)
                if not intact or entry.hash != _link(previous, facts, entry.reply):
                    raise RunError(
                        f"{self._database.path}: the audit log's chain is broken at entry "
                        f"{number}, which was changed or removed. The entries before it are intact."
                    )
                previous = entry.hash
                yield entry


def _link(previous: str, facts: tuple[object, ...], reply: bytes) -> str:
    hasher = hashlib.sha256(json.dumps([previous, *facts], default=repr).encode())
    hasher.update(reply)
    return hasher.hexdigest()
