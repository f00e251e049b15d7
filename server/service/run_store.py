"""The lasting record of every run: its plan, its end, and which sites have heard of that."""

import json
import secrets
import time
from dataclasses import dataclass

from causalrff.common.storage.durable import Database
from causalrff.common.study.plan import Study
from causalrff.proto.plans import plan_json
from causalrff.proto.v1 import causalrff_pb2 as wire

SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, analyst TEXT, open INTEGER, status BLOB, plan TEXT);
CREATE TABLE IF NOT EXISTS findings (run TEXT PRIMARY KEY, results BLOB, model BLOB);
CREATE TABLE IF NOT EXISTS untold (site TEXT, run TEXT, PRIMARY KEY (site, run));
"""
MIGRATION = "CREATE TABLE settled (owner TEXT, name TEXT, value TEXT, PRIMARY KEY (owner, name));"

# What is settled once: for a plan, under its hash; and for a run, under its id.
CRITERIA_ORDER = "order of criteria"
LEFT_OUT = "sites left out"
COUNTS = "feasibility"
DIAGNOSTICS = "diagnostics"
UNBLINDED = "unblinded"


@dataclass(frozen=True)
class StoredRun:
    """A run as the database has it."""

    analyst: str
    status: wire.RunStatus  # as it was submitted, or as it ended
    plan: str


class RunStore:
    """The runs in a coordinator's `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, study: Study, analyst: str, order: list[str] | None = None) -> StoredRun:
        """Store a new run of `study` for the `analyst` of this name.

        With an `order` of its criteria, the run only counts. Sites count in one order for a plan.
        """
        if order is not None:
            self.settle(study.plan_hash, CRITERIA_ORDER, json.dumps(order))
        status = wire.RunStatus(
            id=secrets.token_hex(6),
            name=study.name,
            plan_hash=study.plan_hash,
            submitted=int(time.time()),
            state=wire.WAITING,
            feasibility=order is not None,
        )
        run = StoredRun(analyst, status, plan_json(study))
        row = status.id, analyst, status.SerializeToString(), run.plan
        self._database.rows("INSERT INTO runs VALUES (?, ?, 1, ?, ?)", *row)
        return run

    def end(self, status: wire.RunStatus, findings: wire.Findings | None = None) -> None:
        """Store a run's last `status`, and its `findings` if it finished.

        The first end that is stored stands, so a cancelled run cannot finish after all.
        """
        database, run = self._database, status.id
        with database.transaction():
            if not (row := database.row("SELECT plan FROM runs WHERE id = ? AND open", run)):
                return
            database.rows(
                "UPDATE runs SET open = 0, status = ? WHERE id = ?", status.SerializeToString(), run
            )
            if findings:
                database.rows(
                    "INSERT INTO findings VALUES (?, ?, ?)", run, findings.results, findings.model
                )
            # Not parsed as a study, since the run may be ending because this release refuses it.
            for site in json.loads(row["plan"])["sites"]:
                database.rows("INSERT INTO untold VALUES (?, ?)", site, run)

    def settle(self, owner: str, name: str, value: str) -> str:
        """The first value that a plan or run, the `owner`, had under this `name`, or `value`."""
        with self._database.transaction():
            self._database.rows(
                "INSERT OR IGNORE INTO settled VALUES (?, ?, ?)", owner, name, value
            )
            return self.settled(owner, name) or value

    def settled(self, owner: str, name: str) -> str | None:
        """The value that the `owner` has under this `name`, if any."""
        statement = "SELECT value FROM settled WHERE owner = ? AND name = ?"
        return str(row[0]) if (row := self._database.row(statement, owner, name)) else None

    def open_runs(self) -> list[StoredRun]:
        """The runs that have not ended, oldest first."""
        rows = self._database.rows("SELECT * FROM runs WHERE open ORDER BY rowid")
        return [
            StoredRun(r["analyst"], wire.RunStatus.FromString(r["status"]), r["plan"]) for r in rows
        ]

    def open_ids(self) -> set[str]:
        """The ids of the runs that have not ended."""
        return {row["id"] for row in self._database.rows("SELECT id FROM runs WHERE open")}

    def ids(self, analyst: str) -> list[str]:
        """The ids of the runs of this `analyst`, oldest first."""
        rows = self._database.rows("SELECT id FROM runs WHERE analyst = ? ORDER BY rowid", analyst)
        return [row["id"] for row in rows]

    def analyst(self, run: str) -> str | None:
        """Who submitted the `run`, or None if there is no such run."""
        row = self._database.row("SELECT analyst FROM runs WHERE id = ?", run)
        return str(row["analyst"]) if row else None

    def status(self, run: str) -> wire.RunStatus:
        """The status of a `run` as it was submitted, or as it ended."""
        row = self._database.row("SELECT status FROM runs WHERE id = ?", run)
        return wire.RunStatus.FromString(row["status"])

    def findings(self, run: str) -> wire.Findings | None:
        """The results and model of a `run`, or None unless it finished."""
        row = self._database.row("SELECT results, model FROM findings WHERE run = ?", run)
        return wire.Findings(results=row["results"], model=row["model"]) if row else None

    def untold(self, site: str) -> list[str]:
        """The runs whose end this `site` has not acknowledged."""
        return [
            row[0] for row in self._database.rows("SELECT run FROM untold WHERE site = ?", site)
        ]

    def told(self, site: str, run: str) -> None:
        """Note that the `site` has acknowledged the end of the `run`."""
        self._database.rows("DELETE FROM untold WHERE site = ? AND run = ?", site, run)
