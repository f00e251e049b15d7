"""The lasting record of every run: its plan, its end, and which sites have heard of that."""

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


@dataclass(frozen=True)
class StoredRun:
    analyst: str
    status: wire.RunStatus  # as it was submitted, or as it ended
    plan: str


class RunStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, study: Study, analyst: str) -> StoredRun:
        status = wire.RunStatus(
            id=secrets.token_hex(6),
            name=study.name,
            plan_hash=study.plan_hash,
            submitted=int(time.time()),
            state=wire.WAITING,
        )
        run = StoredRun(analyst, status, plan_json(study))
        row = status.id, analyst, status.SerializeToString(), run.plan
        self._database.rows("INSERT INTO runs VALUES (?, ?, 1, ?, ?)", *row)
        return run

    def end(
        self, status: wire.RunStatus, sites: tuple[str, ...], findings: wire.Findings | None
    ) -> None:
        """The first end that is stored stands, so a cancelled run cannot finish after all."""
        database, run = self._database, status.id
        with database.transaction():
            if not database.row("SELECT 1 FROM runs WHERE id = ? AND open", run):
                return
            database.rows(
                "UPDATE runs SET open = 0, status = ? WHERE id = ?", status.SerializeToString(), run
            )
            if findings:
                database.rows(
                    "INSERT INTO findings VALUES (?, ?, ?)", run, findings.results, findings.model
                )
            for site in sites:
                database.rows("INSERT INTO untold VALUES (?, ?)", site, run)

    def open_runs(self) -> list[StoredRun]:
        rows = self._database.rows("SELECT * FROM runs WHERE open ORDER BY rowid")
        return [
            StoredRun(r["analyst"], wire.RunStatus.FromString(r["status"]), r["plan"]) for r in rows
        ]

    def ids(self, analyst: str) -> list[str]:
        rows = self._database.rows("SELECT id FROM runs WHERE analyst = ? ORDER BY rowid", analyst)
        return [row["id"] for row in rows]

    def analyst(self, run: str) -> str | None:
        row = self._database.row("SELECT analyst FROM runs WHERE id = ?", run)
        return str(row["analyst"]) if row else None

    def status(self, run: str) -> wire.RunStatus:
        row = self._database.row("SELECT status FROM runs WHERE id = ?", run)
        return wire.RunStatus.FromString(row["status"])

    def findings(self, run: str) -> wire.Findings | None:
        row = self._database.row("SELECT results, model FROM findings WHERE run = ?", run)
        return wire.Findings(results=row["results"], model=row["model"]) if row else None

    def untold(self, site: str) -> list[str]:
        """The runs whose end this site has not acknowledged."""
        return [
            row[0] for row in self._database.rows("SELECT run FROM untold WHERE site = ?", site)
        ]

    def told(self, site: str, run: str) -> None:
        self._database.rows("DELETE FROM untold WHERE site = ? AND run = ?", site, run)
