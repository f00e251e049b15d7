import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from causalrff.client.site import consent
from causalrff.client.site.books import RunBooks
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.participation import Participation
from causalrff.client.site.policy import Policy
from causalrff.client.site.run_keys import RunKeys
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.rows import Rows
from causalrff.proto.contexts import HeldContexts
from causalrff.proto.plans import parse_plan, plan_json
from causalrff.proto.v1 import causalrff_pb2 as wire
from tests.server.service import tiny

RUN = "0" * 12
FIRST = wire.Request(ticket=1, query="census")


def offered(network, study=None, run=RUN):
    """Site a's part in a run, driven by hand as a coordinator might."""
    offer = wire.Offer(plan=plan_json(study or network.study), analyst="ana")
    return Participation(network.sites["a"], "a", run, offer, None)


def said(participation, request=FIRST):
    """Its answer, once it has site b's key."""
    site, study = participation._folder, parse_plan(participation.offer.plan)
    other = RunKeys(SiteFolder(site.path.with_name("b")), participation._run, study, "b", b"data")
    return participation.answer(request, HeldContexts(), {1: other.signed})


def code(participation, request=FIRST):
    """READY if the site replied, and otherwise the code of its refusal."""
    message = said(participation, request)
    return wire.READY if message.HasField("reply") else message.standing.code


def refresh(network, name="a"):
    tiny.write_table(network.files[name], [*tiny.patients(ord(name)), *tiny.patients(0, 1)])


def test_nothing_leaves_any_site_until_all_have_approved(network, cli):
    network.approve("b")
    network.start("a", "b")
    run, folder = network.submit(), network.root / "a"
    network.awaiting(run, "a", wire.UNAPPROVED)
    status = cli("study", "status", "--identity", network.root / "ana")
    assert 'Waiting for "a": its steward has not approved' in status
    assert network.entries("a", "replied") == network.entries("b", "replied") == []

    pending = " ".join(cli("site", "pending", folder).split())
    assert network.study.plan_hash in pending and "not anonymous" in pending
    own, masked = pending.split("only in a total")
    for query in queries_for(network.study).values():
        assert query.sends[:60] in (masked if isinstance(query, SummedQuery) else own)
    assert "in a group of one, those totals are its own figures" in pending
    cli("site", "approve", folder, network.study.plan_hash[:12])
    assert "No plan awaits" in cli("site", "pending", folder)
    network.assert_finishes(run)


def test_an_unapproved_or_altered_plan_gets_no_reply(network):
    assert code(offered(network)) == wire.UNAPPROVED
    network.approve("a")
    altered = network.study.model_copy(update={"seed": 1})
    assert code(offered(network, altered, run="1" * 12)) == wire.UNAPPROVED
    assert code(offered(network, altered)) == wire.BAD_PLAN
    assert code(offered(network, tiny.study(network.root, ["b"]), run="2" * 12)) == wire.BAD_PLAN
    assert network.entries("a", "replied") == []
    assert code(offered(network)) == wire.READY


def test_a_refreshed_file_or_mapping_needs_a_new_approval(network, cli):
    network.approve("a")
    part = offered(network)
    assert part.standing().standing.code == wire.READY
    refresh(network)
    assert code(part) == wire.APPROVAL_OUTDATED
    assert "has changed since" in cli("site", "pending", network.root / "a")
    network.approve("a")
    network.sites["a"].mapping_file.write_text("[age]\nscale = 2.0\n")
    assert code(part) == wire.APPROVAL_OUTDATED
    network.approve("a")
    assert code(part) == wire.READY


def test_a_running_daemon_follows_site_toml_to_a_new_export(network, cli):
    network.approve("a", "b")
    network.start("a")
    run, settings = network.submit(), network.sites["a"].settings_file
    tiny.until(lambda: [each.site for each in network.analyst.status(run).awaited] == ["b"])
    network.files["a"] = tiny.write_table(network.root / "newer.csv", tiny.patients(0))
    settings.write_text(settings.read_text().replace("a.csv", "newer.csv"))
    network.awaiting(run, "a", wire.APPROVAL_OUTDATED)
    assert "newer.csv" in cli("site", "approve", network.root / "a", network.root / "tiny.toml")
    network.start("b")
    network.assert_finishes(run)


def test_a_steward_whose_copy_of_the_study_differs_is_warned(network, cli):
    folder, submitted = network.root / "a", network.study.plan_hash[:12]
    assert code(offered(network)) == wire.UNAPPROVED
    (network.root / "copy").mkdir()
    copy = tiny.write_study(network.root / "copy", extra="seed = 1")
    assert f"is another plan, {submitted}" in cli("site", "approve", folder, copy)
    assert "warning" not in cli("site", "approve", folder, submitted)
    assert f"site withdraw {folder} {submitted}" in cli("site", "withdraw", folder, copy)
    assert "warning" not in cli("site", "withdraw", folder, submitted)
    assert "No run of it is open" in cli("site", "approve", folder, submitted)


@pytest.mark.parametrize("broken", ["policy.toml", "mapping.toml", "site.toml"])
def test_a_withdrawal_ends_a_run_that_waits_on_a_broken_file(network, broken):
    (network.root / "a" / "policy.toml").write_text('approval = "automatic"')
    (network.root / "a" / broken).write_text("not TOML")
    part = offered(network)
    assert code(part) == wire.FILES_UNREADABLE
    network.sites["a"].consent.withdraw(network.study)
    assert code(part) == wire.WITHDRAWN


def test_a_file_that_is_only_saved_again_keeps_its_approval(network):
    network.approve("a")
    part = offered(network)
    assert code(part) == wire.READY
    network.files["a"].write_bytes(network.files["a"].read_bytes())
    assert code(part) == wire.READY


@pytest.mark.parametrize("approval", ["manual", "automatic"])
def test_a_file_that_changes_during_a_run_stops_it(network, hold, approval):
    network.sites["a"].policy_file.write_text(f'approval = "{approval}"')
    run = network.begin()
    hold.wait()
    refresh(network)
    hold.release()
    assert "site 'a': its data changed" in network.outcome(run).problem


def test_withdrawing_withholds_the_reply_being_computed_and_ends_the_run(network, hold, cli):
    run = network.begin()
    hold.wait()
    sent = network.entries("a", "replied")
    cli("site", "withdraw", network.root / "a", network.root / "tiny.toml")
    network.approve("a")  # too late for this run
    hold.release()
    assert "site 'a': its steward withdrew" in network.outcome(run).problem
    assert network.entries("a", "replied") == sent
    network.assert_finishes(network.submit())


@pytest.mark.parametrize("by", ["file", "hash"])
@pytest.mark.parametrize("database", ["open", "closed"])
def test_a_steward_can_withdraw_on_a_full_disk(network, cli, by, database):
    network.approve("a")
    folder = network.root / "a"
    assert code(offered(network)) == wire.READY
    if database == "closed":  # then SQLite cannot even read, for want of its shared memory file
        network.sites["a"].database.close()
    plan = network.root / "tiny.toml" if by == "file" else network.study.plan_hash[:12]
    command = [sys.executable, "-m", "causalrff", "site", "withdraw", folder, plan]
    no_room = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *command]
    done = subprocess.run(no_room, capture_output=True, text=True)
    assert done.returncode == 0 and "It counts now" in done.stderr, done.stderr

    network.sites["a"] = SiteFolder(folder)
    assert code(offered(network)) == wire.WITHDRAWN
    network.approve("a")
    decisions = [entry.event for entry in network.entries("a", "approved", "withdrawn")]
    assert decisions == ["approved", "withdrawn", "approved"]
    assert code(offered(network)) == wire.WITHDRAWN
    assert code(offered(network, run="1" * 12)) == wire.READY


def test_a_site_below_its_policy_sends_nothing(network, cli):
    policy = network.sites["a"].policy_file
    policy.write_text("min_rows = 61")
    refusal = cli("site", "approve", network.root / "a", network.root / "tiny.toml", status=2)
    assert "keeps 60 rows, and min_rows is 61" in refusal
    for rule in ("min_rows = 61", "min_arm = 40"):
        policy.write_text(f'approval = "automatic"\n{rule}')
        assert code(offered(network)) == wire.TOO_SMALL
    assert network.entries("a", "replied") == []


@pytest.mark.parametrize("name", ["rows", tiny.MIDWAY, FIRST.query])
def test_a_request_outside_the_plan_is_refused_and_ends_the_run_for_good(network, name):
    network.approve("a")
    part, request = offered(network), wire.Request(query=name)
    request.record.arrays.add(name="rows", dtype="<f8", data=bytes(8))
    assert code(part, request) == wire.BAD_REQUEST
    # Or a coordinator could learn from one refusal after another.
    assert code(part) == code(offered(network)) == wire.BAD_REQUEST
    assert network.entries("a", "replied") == []


def test_a_commitment_outlasts_a_restart(network):
    network.approve("a")
    code(offered(network))
    for digest in (b"first", b"second"):
        books = RunBooks(SiteFolder(network.root / "a"), RUN, network.study, Policy())
        assert books.commit("features", digest) == b"first"


def test_rounds_are_capped_and_a_repeat_counts_once_across_restarts(network, monkeypatch):
    network.approve("a")
    assert tiny.first_query(network.study).max_rounds == 1
    first = said(offered(network))
    assert said(offered(network)) == first
    assert [e.event for e in network.entries("a", "replied", "repeated")] == ["replied", "repeated"]
    monkeypatch.setattr(queries_for(network.study)["fit"], "max_rounds", 1)
    network.approve("b")
    network.start("a", "b")
    assert "more rounds than the plan allows" in network.outcome(network.submit()).problem
    assert sum(entry.subject == "fit" for entry in network.entries("a", "replied")) == 1


def test_an_approval_covers_only_so_many_runs(network):
    network.approve("a")
    runs = [f"{index:012x}" for index in range(consent.RUNS_PER_APPROVAL + 1)]
    codes = [code(offered(network, run=run)) for run in runs]
    assert codes == [wire.READY] * consent.RUNS_PER_APPROVAL + [wire.APPROVAL_OUTDATED]
    assert code(offered(network, run=runs[-2])) == wire.READY


def test_a_reply_with_an_axis_of_rows_is_withheld(network, monkeypatch):
    first = tiny.first_query(network.study)
    compute = first.compute

    def with_rows(rows, request):
        arrays = compute(rows, request).arrays()
        return first.reply.from_arrays(arrays | {min(arrays): rows.cohort.covariates})

    monkeypatch.setattr(first, "compute", with_rows)
    network.approve("a")
    assert code(offered(network)) == wire.BAD_REPLY


def test_the_audit_log_holds_the_numbers_before_masking_and_says_that_they_left_masked(
    network, cli
):
    run, folder = network.begin(), network.sites["a"]
    assert network.outcome(run).state == wire.FINISHED
    summary = " ".join(cli("site", "audit", folder.path).split())
    assert "verified and intact" in summary
    assert "census 1 0 0" in summary and "tally 1 1 0" in summary

    entries = map(json.loads, cli("site", "audit", folder.path, "--entries").splitlines())
    (tally,) = (entry for entry in entries if entry["subject"] == "tally")
    arms = np.bincount([int(row[3]) for row in tiny.patients(ord("a"))]).tolist()
    assert tally["reply"]["outcome"] == [arms, [0, 0], [0, 0]]
    assert (tally["masked"], tally["summed_over"]) == (True, 2)


def test_a_site_alone_is_told_that_its_totals_are_its_own(network, cli):
    alone = tiny.study(network.root, ["a"], name="alone")
    part = offered(network, alone)
    part.standing()
    pending = " ".join(cli("site", "pending", network.root / "a").split())
    assert "every total is this site's own figure, and the cell rules apply to it alone" in pending
    network.approve("a", study=alone)
    assert part.answer(FIRST, HeldContexts(), {}).HasField("reply")
    assert [entry.masked for entry in network.entries("a", "replied")] == [False]


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE audit SET reply = x'00' WHERE number = 2",
        "UPDATE audit SET subject = 'other' WHERE number = 2",
        "UPDATE audit SET summed_over = 2 WHERE number = 2",
        "UPDATE audit SET protocol = NULL, summed_over = NULL WHERE number = 2",
        "DELETE FROM audit WHERE number = 2",
        "DELETE FROM audit WHERE number = 2; UPDATE audit SET number = 2 WHERE number = 3",
    ],
)
def test_a_changed_audit_log_fails_its_check(network, cli, tampering):
    network.approve("a")
    code(offered(network))
    network.approve("a")
    with closing(sqlite3.connect(network.root / "a/site.db")) as database:
        database.executescript(tampering)
    assert "broken at entry 2" in cli("site", "audit", network.root / "a", status=1)


def test_a_patient_s_value_in_an_exception_stays_at_the_site(network, monkeypatch, caplog, cli):
    def chunk(rows, index):
        raise ValueError("cannot handle Mrs Planted, aged 61.25")

    monkeypatch.setattr(Rows, "chunk", chunk)
    run = network.begin()
    assert "its computation failed" in network.outcome(run).problem
    assert_stays_at_the_site(network, caplog, cli, "Mrs Planted")


def test_a_patient_s_value_in_a_bad_file_stays_at_the_site(network, caplog, cli):
    network.sites["a"].policy_file.write_text('approval = "automatic"')
    rows = tiny.patients(ord("a"))
    tiny.write_table(network.files["a"], [["x", "Mrs Planted", "F", "1", "2"], *rows])
    network.approve("b")
    network.start("a", "b")
    run = network.submit()
    network.awaiting(run, "a", wire.FILES_UNREADABLE)
    assert_stays_at_the_site(network, caplog, cli, "Mrs Planted")
    tiny.write_table(network.files["a"], rows)
    network.assert_finishes(run)


def assert_stays_at_the_site(network, caplog, cli, value):
    assert value not in cli("study", "status", "--identity", network.root / "ana")
    assert value not in cli("coordinator", "status", network.folder.path)
    tellers = {r.pathname.split("/")[-3] for r in list(caplog.records) if value in str(vars(r))}
    assert tellers == {"client"}
    # By another process, since closing a database's file here would drop the service's locks.
    found = subprocess.run(["grep", "-rl", value, network.folder.path], capture_output=True)
    assert not found.stdout
