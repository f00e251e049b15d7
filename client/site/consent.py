"""What a site has been offered, and what its steward has approved or withdrawn from."""

import time
from dataclasses import dataclass

from causalrff.client.site.audit import AuditLog
from causalrff.common.storage.durable import Database
from causalrff.common.study.plan import Study
from causalrff.proto.plans import parse_plan, plan_json
from causalrff.proto.v1 import causalrff_pb2 as wire

# Rounds are capped for each run, so runs must be capped too, or one approval would be boundless.
RUNS_PER_APPROVAL = 10

SCHEMA = """
CREATE TABLE IF NOT EXISTS plans (hash TEXT PRIMARY KEY, plan TEXT);
CREATE TABLE IF NOT EXISTS decisions (
    plan TEXT PRIMARY KEY, withdrawn INTEGER, fingerprint BLOB, runs_left INTEGER);
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, plan TEXT, analyst TEXT, offered REAL, fingerprint BLOB, closed INTEGER);
"""


@dataclass(frozen=True)
class Offer:
    run: str
    study: Study
    analyst: str
    offered: float


class Consent:
    """A run has a fingerprint from its first reply on, and is then tied to that data."""

    def __init__(self, database: Database, audit: AuditLog) -> None:
        self._database = database
        self._audit = audit

    def approve(self, study: Study, fingerprint: bytes) -> None:
        with self._database.transaction():
            self._decide(study, False, fingerprint, RUNS_PER_APPROVAL)
            self._audit.append("approved", study.plan_hash, subject=fingerprint.hex())

    def withdraw(self, study: Study) -> None:
        """Its open runs are over for good, even if the plan is approved again."""
        with self._database.transaction():
            self._decide(study, True, b"", 0)
            self._database.rows("UPDATE runs SET closed = 1 WHERE plan = ?", study.plan_hash)
            self._audit.append("withdrawn", study.plan_hash)

    def note_offer(self, run: str, study: Study, analyst: str) -> bool:
        """False if this run was offered before with another plan."""
        with self._database.transaction():
            if known := self._database.row("SELECT plan FROM runs WHERE id = ?", run):
                return bool(known["plan"] == study.plan_hash)
            self._remember(study)
            row = run, study.plan_hash, analyst, time.time()
            self._database.rows("INSERT INTO runs VALUES (?, ?, ?, ?, NULL, 0)", *row)
        return True

    def standing(self, run: str, fingerprint: bytes | None, automatic: bool) -> wire.Code:
        """Whether the run may go on. With no fingerprint, all but the data's state is judged."""
        found = self._database.row(
            "SELECT closed, runs.fingerprint AS joined_on, withdrawn, runs_left, "
            "decisions.fingerprint AS approved_on "
            "FROM runs LEFT JOIN decisions USING (plan) WHERE id = ?",
            run,
        )
        if found["closed"] or found["withdrawn"]:
            return wire.WITHDRAWN
        if fingerprint and found["joined_on"] not in (None, fingerprint):
            return wire.DATA_CHANGED
        if automatic:
            return wire.READY
        if found["approved_on"] is None:
            return wire.UNAPPROVED
        refreshed = fingerprint and found["approved_on"] != fingerprint
        used_up = found["joined_on"] is None and found["runs_left"] < 1
        return wire.APPROVAL_OUTDATED if refreshed or used_up else wire.READY

    def join(self, run: str, plan: str, fingerprint: bytes) -> None:
        """Tie a run to the data, and count it against the plan's approval."""
        tie = "UPDATE runs SET fingerprint = ? WHERE id = ? AND fingerprint IS NULL"
        self._database.rows(tie, fingerprint, run)
        count = "UPDATE decisions SET runs_left = runs_left - changes() WHERE plan = ?"
        self._database.rows(count, plan)

    def joined_plan(self, run: str) -> str | None:
        """The plan's hash, if the site has sent anything in this run."""
        query = "SELECT plan FROM runs WHERE id = ? AND fingerprint IS NOT NULL"
        return str(row["plan"]) if (row := self._database.row(query, run)) else None

    def close(self, run: str, state: str) -> None:
        with self._database.transaction():
            if row := self._database.row("SELECT plan FROM runs WHERE id = ? AND NOT closed", run):
                self._database.rows("UPDATE runs SET closed = 1 WHERE id = ?", run)
                self._audit.append("ended", row["plan"], run, state)

    def open_offers(self) -> list[Offer]:
        rows = self._database.rows(
            "SELECT id, plans.plan, analyst, offered FROM runs JOIN plans ON runs.plan = hash "
            "WHERE NOT closed ORDER BY offered"
        )
        return [Offer(run, parse_plan(plan), analyst, when) for run, plan, analyst, when in rows]

    def approved(self) -> list[Study]:
        query = "SELECT plans.plan FROM plans JOIN decisions ON hash = decisions.plan"
        return [parse_plan(row[0]) for row in self._database.rows(f"{query} WHERE NOT withdrawn")]

    def plans(self, prefix: str = "") -> list[Study]:
        """The known plans whose hash starts so, or that the run with this id has."""
        rows = self._database.rows(
            "SELECT plan FROM plans WHERE substr(hash, 1, ?) = ? "
            "OR hash IN (SELECT plan FROM runs WHERE id = ?)",
            len(prefix),
            prefix,
            prefix,
        )
        return [parse_plan(row["plan"]) for row in rows]

    def _decide(self, study: Study, withdrawn: bool, fingerprint: bytes, runs: int) -> None:
        self._remember(study)
        row = study.plan_hash, withdrawn, fingerprint, runs
        self._database.rows("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?)", *row)

    def _remember(self, study: Study) -> None:
        row = study.plan_hash, plan_json(study)
        self._database.rows("INSERT OR IGNORE INTO plans VALUES (?, ?)", *row)
