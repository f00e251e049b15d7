"""What a site has been offered, and what its steward has approved or withdrawn from."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from causalrff.client.site.audit import AuditLog
from causalrff.common.storage.durable import Database, sync_names
from causalrff.common.study.plan import Study
from causalrff.proto.plans import parse_plan, plan_json
from causalrff.proto.v1 import causalrff_pb2 as wire

# Rounds are capped for each run, so runs must be capped too, or one approval would be boundless.
RUNS_PER_APPROVAL = 10

_NOTE = "withdrawn-"
_HASH_LENGTH = 64  # SHA-256 in hexadecimal

SCHEMA = """
CREATE TABLE IF NOT EXISTS plans (hash TEXT PRIMARY KEY, plan TEXT);
CREATE TABLE IF NOT EXISTS decisions (
    plan TEXT PRIMARY KEY, withdrawn INTEGER, fingerprint BLOB, runs_left INTEGER);
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, plan TEXT, analyst TEXT, offered REAL, fingerprint BLOB, closed INTEGER);
"""
MIGRATION = "CREATE TABLE too_small (plan TEXT PRIMARY KEY, fingerprint BLOB);"


@dataclass(frozen=True)
class OpenOffer:
    """A run that this site was offered, and that has not ended."""

    run: str
    study: Study
    analyst: str
    offered: float


def note_withdrawal(folder: Path, key: str) -> None:
    """Withdraw, at the site in `folder`, from the plans that `ConsentRecord.plans` finds by `key`.

    The note is an empty file, for which even a full disk has room. It counts at once.
    """
    (folder / f"{_NOTE}{key}").touch(0o600)
    sync_names(folder)


class ConsentRecord:
    """The offers and decisions in a site's `database`. Each decision also enters its `audit` log.

    A run has a fingerprint from its first reply on, and is then tied to that data.
    """

    def __init__(self, database: Database, audit: AuditLog) -> None:
        self._database = database
        self._audit = audit

    def approve(self, study: Study, fingerprint: bytes) -> None:
        """Allow the `study` on the data that has this `fingerprint`."""
        self.record_noted_withdrawals()
        with self._database.transaction():
            self._remember(study)
            self._decide(study.plan_hash, False, fingerprint, RUNS_PER_APPROVAL)
            self._audit.append("approved", study.plan_hash, subject=fingerprint.hex())

    def note_too_small(self, study: Study, fingerprint: bytes) -> None:
        """Note that the steward would approve `study`, had the data of `fingerprint` more rows."""
        row = study.plan_hash, fingerprint
        with self._database.transaction():
            self._remember(study)
            self._database.rows("INSERT OR REPLACE INTO too_small VALUES (?, ?)", *row)
            self._audit.append("refused", study.plan_hash, subject="too_small")

    def too_small_on(self, plan: str) -> bytes | None:
        """The fingerprint of any data that was last found too small for the `plan` of this hash."""
        row = self._database.row("SELECT fingerprint FROM too_small WHERE plan = ?", plan)
        return bytes(row[0]) if row else None

    def withdraw(self, study: Study) -> None:
        """Refuse the `study`. Its open runs are over for good, even if it is approved again."""
        with self._database.transaction():
            self._remember(study)
            self._withdraw(study.plan_hash)

    def record_noted_withdrawals(self) -> None:
        """Move into the database and the audit log what `note_withdrawal` left in the folder."""
        for note, plans in self._noted().items():
            with self._database.transaction():
                for plan in plans:
                    self._withdraw(plan)
            note.unlink(missing_ok=True)

    def note_offer(self, run: str, study: Study, analyst: str) -> bool:
        """Note that `analyst` offers a `run` of `study`.

        False if it came before with another plan.
        """
        with self._database.transaction():
            if known := self._database.row("SELECT plan FROM runs WHERE id = ?", run):
                return bool(known["plan"] == study.plan_hash)
            self._remember(study)
            row = run, study.plan_hash, analyst, time.time()
            self._database.rows("INSERT INTO runs VALUES (?, ?, ?, ?, NULL, 0)", *row)
        return True

    def standing(self, run: str, fingerprint: bytes | None, automatic: bool) -> wire.Code:
        """Whether the `run` may go on, with the data that has this `fingerprint`.

        With no fingerprint, all but the data's state is judged. If approval is `automatic`, only a
        withdrawal or a change of the data stops a run.
        """
        found = self._database.row(
            "SELECT plan, closed, runs.fingerprint AS joined_on, withdrawn, runs_left, "
            "decisions.fingerprint AS approved_on "
            "FROM runs LEFT JOIN decisions USING (plan) WHERE id = ?",
            run,
        )
        noted = any(found["plan"] in plans for plans in self._noted().values())
        if found["closed"] or found["withdrawn"] or noted:
            return wire.WITHDRAWN
        if fingerprint and found["joined_on"] not in (None, fingerprint):
            return wire.DATA_CHANGED
        if automatic:
            return wire.READY
        if fingerprint and fingerprint == self.too_small_on(found["plan"]):
            return wire.TOO_SMALL
        if found["approved_on"] is None:
            return wire.UNAPPROVED
        refreshed = fingerprint and found["approved_on"] != fingerprint
        used_up = found["joined_on"] is None and found["runs_left"] < 1
        return wire.APPROVAL_OUTDATED if refreshed or used_up else wire.READY

    def join(self, run: str, plan: str, fingerprint: bytes) -> None:
        """Tie a `run` to the data with this `fingerprint`, and count it against its `plan`'s
        approval.
        """
        tie = "UPDATE runs SET fingerprint = ? WHERE id = ? AND fingerprint IS NULL"
        self._database.rows(tie, fingerprint, run)
        count = "UPDATE decisions SET runs_left = runs_left - changes() WHERE plan = ?"
        self._database.rows(count, plan)

    def joined_plan(self, run: str) -> str | None:
        """The plan's hash, if the site has sent anything in this `run`."""
        query = "SELECT plan FROM runs WHERE id = ? AND fingerprint IS NOT NULL"
        return str(row["plan"]) if (row := self._database.row(query, run)) else None

    def close(self, run: str, state: str) -> None:
        """Note that the `run` has ended in this `state`, unless that is known."""
        self.record_noted_withdrawals()
        with self._database.transaction():
            if row := self._database.row("SELECT plan FROM runs WHERE id = ? AND NOT closed", run):
                self._database.rows("UPDATE runs SET closed = 1 WHERE id = ?", run)
                self._audit.append("ended", row["plan"], run, state)

    def open_offers(self) -> list[OpenOffer]:
        """The runs that have not ended, oldest first."""
        rows = self._database.rows(
            "SELECT id, plans.plan, analyst, offered FROM runs JOIN plans ON runs.plan = hash "
            "WHERE NOT closed ORDER BY offered"
        )
        return [
            OpenOffer(run, parse_plan(plan), analyst, when) for run, plan, analyst, when in rows
        ]

    def approved(self) -> list[Study]:
        """The plans that are approved, on whatever data."""
        query = "SELECT plans.plan FROM plans JOIN decisions ON hash = decisions.plan"
        return [parse_plan(row[0]) for row in self._database.rows(f"{query} WHERE NOT withdrawn")]

    def plans(self, prefix: str = "") -> list[Study]:
        """The known plans whose hash starts with `prefix`, or that the run with that id has."""
        rows = self._database.rows(
            "SELECT plan FROM plans WHERE substr(hash, 1, ?) = ? "
            "OR hash IN (SELECT plan FROM runs WHERE id = ?)",
            len(prefix),
            prefix,
            prefix,
        )
        return [parse_plan(row["plan"]) for row in rows]

    def _noted(self) -> dict[Path, set[str]]:
        """Each note of a withdrawal, with the hashes of the plans that it names."""
        folder, noted = self._database.path.parent, {}
        for name in os.listdir(folder):  # noqa: PTH208 (this runs for every reply)
            if name.startswith(_NOTE):
                key = name.removeprefix(_NOTE)
                whole = len(key) == _HASH_LENGTH  # of a plan that may not have been offered yet
                noted[folder / name] = {key} if whole else {p.plan_hash for p in self.plans(key)}
        return noted

    def _withdraw(self, plan: str) -> None:
        self._decide(plan, True, b"", 0)
        self._database.rows("UPDATE runs SET closed = 1 WHERE plan = ?", plan)
        self._audit.append("withdrawn", plan)

    def _decide(self, plan: str, withdrawn: bool, fingerprint: bytes, runs: int) -> None:
        row = plan, withdrawn, fingerprint, runs
        self._database.rows("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?)", *row)
        self._database.rows("DELETE FROM too_small WHERE plan = ?", plan)

    def _remember(self, study: Study) -> None:
        row = study.plan_hash, plan_json(study)
        self._database.rows("INSERT OR IGNORE INTO plans VALUES (?, ?)", *row)
