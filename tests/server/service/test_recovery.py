import asyncio
import shutil
import time
from collections import defaultdict
from contextlib import closing

import pytest

from benchmarks.speed.relay import Relay
from causalrff.client.site.folder import SiteFolder
from causalrff.common.errors import SiteError
from causalrff.common.queries.base import Masked
from causalrff.common.storage.durable import Database
from causalrff.proto import channels
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.stages import estimate
from causalrff.server.service import coordinator
from causalrff.server.service.journal import Journal
from causalrff.simulation.memory import MemoryBooks, MemoryFederation
from causalrff.simulation.sources import Sources
from tests.server.service import tiny


class Crash(Exception):
    pass


class Counting(MemoryFederation):
    asked, crash_after = 0, None

    def ask(self, query, requests):
        if self.asked == self.crash_after:
            raise Crash
        self.asked += 1
        return super().ask(query, requests)


@pytest.fixture
def journalled(tmp_path):
    """Runs the study over one journal. Gives its results, and how many rounds were live."""
    study = tiny.study(tmp_path)
    files = {n: tiny.write_table(tmp_path / f"{n}.csv", tiny.patients(ord(n))) for n in "ab"}
    cohorts = Sources.of_sites(files).cohorts(study)
    federations = defaultdict(lambda: Counting(study, cohorts))  # sites outlast a coordinator

    def run(name, crash_after=None):
        sites = federations[name]
        sites.asked, sites.crash_after = 0, crash_after
        with closing(Journal(tmp_path / name, sites)) as journal:
            return estimate(journal, tiny.quiet)[0], sites.asked

    return run


def test_replay_asks_no_round_twice(journalled, tmp_path):
    expected, rounds = journalled("whole.db")
    for _ in range(3):
        with pytest.raises(Crash):
            journalled("cut.db", crash_after=rounds // 4)
    assert journalled("cut.db") == (expected, rounds - 3 * (rounds // 4))
    assert (
        Database(tmp_path / "cut.db", "").rows("SELECT * FROM entries WHERE kind = 'round'") == []
    )


def test_a_request_that_no_longer_matches_is_asked_anew(journalled, tmp_path):
    expected, rounds = journalled("whole.db")
    for done in range(rounds // 2, rounds):
        with pytest.raises(Crash):
            journalled(f"{done}.db", crash_after=done)
        with closing(Database(tmp_path / f"{done}.db", "")) as database:
            database.rows("UPDATE entries SET name = rowid WHERE kind = 'round'")
            if stored := database.row("SELECT changes()")[0]:
                break
    assert stored and journalled(f"{done}.db") == (expected, rounds - done + stored)


def test_no_masked_reply_and_no_site_s_term_is_journalled(journalled, monkeypatch):
    masked, terms, written = [], [], []
    ask, record, write = MemoryFederation.ask, MemoryBooks.record, Journal._write

    def asking(*arguments):
        replies = ask(*arguments)
        masked.extend(r.words.tobytes()[:16] for r in replies.values() if isinstance(r, Masked))
        return replies

    def recording(books, query, request, reply):
        if query.name == tiny.MIDWAY:
            terms.append(query.flatten(reply).tobytes()[:16])
        record(books, query, request, reply)

    monkeypatch.setattr(MemoryFederation, "ask", asking)
    monkeypatch.setattr(MemoryBooks, "record", recording)
    monkeypatch.setattr(Journal, "_write", lambda *a: (written.append(a[-1]), write(*a)))
    journalled("whole.db")
    journal = b"".join(written)
    assert masked and terms and journal
    assert not any(each in journal for each in masked + terms if each)


def test_the_journal_refuses_to_resume_on_other_data(tmp_path):
    sites = MemoryFederation(tiny.study(tmp_path), {})
    Journal(tmp_path / "run.db", sites).hold_to({"a": b"1", "b": b"2"})
    with pytest.raises(SiteError, match="site 'b': its data changed"):
        Journal(tmp_path / "run.db", sites).hold_to({"a": b"1", "b": b"3"})


@pytest.mark.parametrize("lost", [1, 2000, 4120])
def test_a_torn_last_write_loses_nothing_acknowledged(tmp_path, lost):
    site = SiteFolder.create(tmp_path / "a", tiny.write_table(tmp_path / "a.csv", []), "")
    for index in range(6):
        site.audit.append("replied", "plan", reply=bytes([index]) * 5000)
    torn = shutil.copytree(site.path, tmp_path / "torn")
    log = (torn / "site.db-wal").read_bytes()
    (torn / "site.db-wal").write_bytes(log[:-lost] + b"\xff" * (lost // 2))
    after = SiteFolder(torn).audit
    assert list(after.verified()) == list(site.audit.verified())[:5]
    assert after.append("withdrawn", "plan") == 6 == len(list(after.verified()))


@pytest.mark.parametrize("whose", ["a/site.db", "journals"])
def test_a_full_disk_pauses_a_study(network, monkeypatch, whose):
    full, rows = True, Database.rows

    def capped(database, statement, *values):
        """SQLite's own limit on pages gives the very error of a full disk."""
        if whose in str(database.path) and statement.startswith("INSERT"):
            rows(database, f"PRAGMA max_page_count = {1 if full else 2**30}")
        return rows(database, statement, *values)

    network.approve("a", "b")
    monkeypatch.setattr(Database, "rows", capped)
    network.start("a", "b")
    run = network.submit()
    if whose == "journals":
        tiny.until(lambda: "cannot write to its disk" in network.analyst.status(run).problem)
    else:
        network.awaiting(run, "a", wire.CANNOT_RECORD)
    full = False
    network.assert_finishes(run)
    assert len(network.entries("a", "replied")) == len(network.entries("b", "replied"))


def test_a_clean_restart_of_everything_in_mid_study(network, hold):
    run = network.begin()
    hold.wait()
    network.stop_coordinator()
    hold.release()
    tiny.until(lambda: network.entries("a", "replied")[-1].subject == tiny.MIDWAY)
    network.stop("a", "b")
    network.start_coordinator()
    network.start("b")
    status = network.awaiting(run, "a", wire.ABSENT)
    assert status.state == wire.WAITING
    assert status.deadline == pytest.approx(time.time() + 72 * 3600, abs=600)
    network.start("a")
    network.assert_finishes(run)
    assert [entry.subject for entry in network.entries("a", "repeated")] == [tiny.MIDWAY]


def test_a_daemon_stops_even_if_told_to_just_as_it_is_admitted(network):
    async def stop_after(turns):
        while "a" not in network.coordinator.links:
            await asyncio.sleep(0)
        for _ in range(turns):
            await asyncio.sleep(0)
        network.daemons["a"].cancel()

    for turns in range(20):
        ended = network.start("a")
        network.call(stop_after(turns))
        assert ended.result(30) is True
        tiny.until(lambda: "a" not in network.coordinator.links)


class Blackhole(Relay):
    """Connections opened before `since` stay open, but nothing passes on them any more."""

    since = 0.0

    async def before_passing(self, upwards, opened):
        if opened < self.since:
            await asyncio.Event().wait()


def with_quick_pings(network, monkeypatch):
    monkeypatch.setattr(channels, "PING_SECONDS", 1.0)
    monkeypatch.setattr(channels, "PING_WAIT_SECONDS", 2.0)
    network.stop_coordinator()
    network.start_coordinator()


@pytest.mark.slow
def test_a_half_open_connection_is_noticed_and_a_long_computation_is_not_taken_for_one(
    network, hold, monkeypatch
):
    with_quick_pings(network, monkeypatch)
    with Blackhole() as relay:
        network.redirect("a", port=relay.to(network.port))
        run = network.begin()
        hold.wait()
        link = network.coordinator.links["a"]
        time.sleep(2 * (channels.PING_SECONDS + channels.PING_WAIT_SECONDS))
        assert network.coordinator.links["a"] is link
        relay.since = time.monotonic()
        hold.release()
        network.assert_finishes(run)
        assert network.coordinator.links["a"] is not link


def test_a_restarted_site_displaces_its_own_dead_connection(network, monkeypatch):
    monkeypatch.setattr(coordinator, "RIVAL_PATIENCE_SECONDS", 0.2)
    with Blackhole() as relay:
        network.redirect("a", port=relay.to(network.port))
        network.start("a")
        dead = tiny.until(lambda: network.coordinator.links.get("a"))
        relay.since = time.monotonic()
        network.stop("a")
        network.start("a")
        tiny.until(lambda: network.coordinator.links.get("a") not in (None, dead), seconds=25)


@pytest.mark.parametrize("damage", ["header", "number"])
def test_a_damaged_journal_starts_the_run_again_and_says_so(network, hold, logged, damage):
    run = network.begin()
    hold.wait()
    network.stop_coordinator()
    journal = network.folder.journal_file(run)
    if damage == "header":
        journal.write_bytes(b"\xff" * 100 + journal.read_bytes()[100:])
    else:  # which SQLite itself cannot notice
        with closing(Database(journal, "")) as database:
            name, result = database.row("SELECT name, data FROM entries WHERE kind = 'stage'")
            changed = result[:-1] + bytes([result[-1] ^ 1])
            database.rows("UPDATE entries SET data = ? WHERE name = ?", changed, name)
    hold.release()
    network.start_coordinator()
    network.assert_finishes(run)
    assert logged("its journal was damaged, so the run started again")
    assert not logged("cannot store a run")
