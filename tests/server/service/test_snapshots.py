"""A site whose rows are in a live database."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from causalrff.client.site.folder import SiteFolder
from causalrff.common.errors import InputError
from causalrff.proto.v1 import causalrff_pb2 as wire
from tests.common.data.clinic import command
from tests.server.service import tiny


@pytest.fixture
def change(network, tmp_path):
    """Moves site "a" to a database with the same rows. Gives a way to change its table."""

    def execute(statement, rows=((),)):
        with closing(sqlite3.connect(tmp_path / "ward.db")) as connection, connection:
            connection.executemany(statement, rows)

    with closing(sqlite3.connect(tmp_path / "ward.db")) as connection:
        connection.execute("CREATE TABLE t (patient, age real, sex, drug int, score real)")
    execute("INSERT INTO t VALUES (?, ?, ?, ?, ?)", tiny.patients(ord("a")))
    (tmp_path / "cohort.sql").write_text("SELECT * FROM t ORDER BY random()")
    (tmp_path / "a" / "site.toml").unlink()
    source = "--database", f"sqlite:///{tmp_path}/ward.db", "--query", tmp_path / "cohort.sql"
    assert command("site", "init", tmp_path / "a", *source) == 0
    return execute


def snapshots(network):
    return list((network.root / "a").glob("snapshots/*"))


def test_a_run_keeps_its_rows_through_a_change_and_a_restart(network, change, hold):
    run = network.begin()
    hold.wait()
    change("UPDATE t SET score = 0")
    assert [file.stat().st_mode & 0o077 for file in snapshots(network)] == [0]
    network.stop("a")
    hold.release()
    network.start("a")
    network.assert_finishes(run)
    tiny.until(lambda: not snapshots(network))


def test_a_lost_snapshot_of_rows_that_have_changed_ends_the_run(network, change, hold):
    run = network.begin()
    hold.wait()
    network.stop("a")
    change("UPDATE t SET score = score + 1")
    shutil.rmtree(network.root / "a" / "snapshots")
    hold.release()
    network.start("a")
    assert network.outcome(run).state == wire.FAILED
    assert [entry.subject for entry in network.entries("a", "refused")] == ["data_changed"]


def test_an_approval_is_for_the_rows_that_the_steward_had(network, change):
    change("UPDATE t SET score = -score")
    network.approve("a")
    assert not snapshots(network)
    change("UPDATE t SET score = 1 - score")
    network.start("a", "b")
    run = network.submit()
    network.awaiting(run, "a", wire.APPROVAL_OUTDATED)
    change("DELETE FROM t")
    change("INSERT INTO t VALUES (?, ?, ?, ?, ?)", tiny.patients(ord("a")))
    network.stop("a")
    network.approve("a", "b")
    change("DELETE FROM t")  # too late for the run that was waiting
    network.start("a")
    network.assert_finishes(run)


def test_a_database_that_fails_is_not_asked_again_at_once(network, change):
    change("ALTER TABLE t RENAME TO away")
    site = SiteFolder(network.root / "a")
    for _ in range(2):
        with pytest.raises(InputError, match="no such table"):
            site.fingerprint(network.study, "run")
        change("CREATE VIEW IF NOT EXISTS t AS SELECT * FROM away")
    (network.root / "cohort.sql").write_text("SELECT * FROM away")
    assert site.fingerprint(network.study, "run")


@pytest.mark.parametrize(
    "setting", ['database = "{}"\nquery = "../cohort.sql"', 'database = "{}', 'data = "{}"']
)
def test_a_password_is_in_no_log(network, change, logged, setting):
    network.approve("a", "b")
    network.start("a", "b")
    tiny.until(lambda: logged("connected"))
    uri = f"postgresql://steward:planted@/cdm?host={network.root}/no-server"
    (network.root / "a" / "site.toml").write_text(setting.format(uri))
    status = network.awaiting(network.submit(), "a", wire.FILES_UNREADABLE)
    assert logged("site.toml") or logged("no-server")
    assert not logged("planted") and "planted" not in str(status)
    assert b"planted" not in b"".join(f.read_bytes() for f in network.root.glob("a/site.db*"))
