import json
import re
import threading
import urllib.request

import grpc
import numpy as np
import polars as pl
import pytest
from rich.console import Console

from causalrff.cli import progress
from causalrff.client.site.consent import ConsentRecord
from causalrff.common.errors import InputError, RunError
from causalrff.common.queries.rows import CHUNK_ROWS, Rows
from causalrff.proto import limits
from causalrff.proto.arrays import pack
from causalrff.proto.plans import plan_json
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.proto.v1 import causalrff_pb2_grpc as rpc
from causalrff.server.service import coordinator
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.server.service.serving import exposing, serving
from tests.server.service import tiny
from tests.server.service.harness import MockSite, channel


def test_each_site_receives_the_results_and_its_own_model_even_if_it_was_away(network, monkeypatch):
    def full_disk(findings):
        raise OSError("no space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("causalrff.client.site.workers.read_findings", full_disk)
        run = network.begin()
        simulated = network.assert_finishes(run)
        network.stop("a", "b")
    network.stop_coordinator()
    network.start_coordinator()
    network.start("a", "b")
    tiny.until(lambda: not any(map(network.folder.runs.untold, "ab")))

    results, model = network.analyst.results(run)
    patients = pl.read_csv(network.files["a"])
    for name, other in ("ab", "ba"):
        own_results, own_model = network.saved[name]
        kept = network.root / name / "results"
        assert sorted(kept.rglob("*")) == [kept / run, kept / run / "saved"]
        assert own_results == results
        expected = simulated.effect(patients, site=name)
        assert (model.effect(patients, site=name) != expected).all()  # the analyst has the group's
        assert network.sites[name].run_state.weights(run) is None
        np.testing.assert_array_equal(own_model.effect(patients, site=name), expected)
        with pytest.raises(InputError):
            own_model.effect(patients, site=other)
    assert list(network.folder.journals.iterdir()) == []


def test_results_are_saved_once_there_is_room_without_a_new_connection(network, logged):
    (obstacle := network.sites["a"].results).touch()
    run = network.begin()
    tiny.until(lambda: logged("cannot keep a run's results"))
    obstacle.unlink()
    tiny.until(lambda: not network.folder.runs.untold("a"))
    assert (network.sites["a"].results / run / "saved").exists()


def test_an_analyst_with_several_runs_is_told_which_one_is_meant(network, cli):
    network.submit()
    latest = network.submit(tiny.study(network.root, name="other"))
    printed = cli("study", "results", "--identity", network.root / "ana", status=1)
    assert f'latest run, {latest}, of "other"' in printed


def test_a_held_study_blocks_no_other_at_the_same_sites(network, hold):
    held = network.begin()
    hold.wait()
    other = tiny.study(network.root, name="other", extra="seed = 1")
    network.approve("a", "b", study=other)
    network.assert_finishes(network.submit(other), other)
    assert [(a.site, a.reason) for a in network.analyst.status(held).awaited] == [
        ("a", "it is computing")
    ]
    hold.release()
    network.assert_finishes(held)


def test_watch_and_status_name_the_stage_and_the_site_that_is_computing(
    network, hold, cli, monkeypatch
):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0.02)
    run, identity = network.begin(), ("--identity", network.root / "ana")
    hold.wait()
    assert "tune (step 4 of 9)" in cli("study", "status", run, *identity)

    def print_and_release(console, line="", **_):
        if re.fullmatch(r'tune \(step 4 of 9, .*\): waiting for "a"', str(line)):
            hold.release()

    monkeypatch.setattr(Console, "print", print_and_release)
    assert "Finished" in cli("study", "watch", run, *identity)
    assert hold.released.is_set()


def test_a_site_sets_its_own_memory_and_threads_and_neither_changes_the_result(
    network, monkeypatch
):
    tiny.write_table(network.files["a"], tiny.patients(0, CHUNK_ROWS + 100))
    with (network.root / "a/site.toml").open("a") as settings:
        settings.write("cache_mib = 0\nthreads = 3\n")
    with (network.root / "b/site.toml").open("a") as settings:
        settings.write("cache_mib = 7\nthreads = 1\n")
    given = []

    def noted(*arguments, cache_bytes, pool, **others):
        given.append((cache_bytes, pool._max_workers if pool else 1))
        return Rows(*arguments, cache_bytes=cache_bytes, pool=pool, **others)

    monkeypatch.setattr("causalrff.client.site.participation.Rows", noted)
    network.assert_finishes(network.begin())
    assert sorted(given) == [(0, 3), (7 * 2**20, 1)]


def test_a_cancelled_run_never_resumes(network, hold, cli):
    run, identity = network.begin(), ("--identity", network.root / "ana")
    hold.wait()
    assert "is cancelled" in cli("study", "cancel", *identity)
    tiny.until(lambda: network.entries("a", "ended"))
    network.stop_coordinator()
    network.start_coordinator()
    assert network.coordinator.runs == {}
    assert "cancelled" in cli("study", "list", *identity)
    assert "was cancelled" in cli("study", "results", run, *identity, status=1)


@pytest.mark.parametrize("serving", [True, False])
def test_the_operator_cancels_any_run_and_nothing_stays_pending(network, cli, serving):
    network.start("a")
    run, hub = network.submit(), network.folder.path
    network.awaiting(run, "a", wire.UNAPPROVED)
    assert "To approve" in cli("site", "pending", network.root / "a")
    assert "there is no run" in cli("coordinator", "cancel", hub, "0" * 12, status=2)
    if not serving:
        network.stop_coordinator()
    assert "is cancelled" in cli("coordinator", "cancel", hub, run)
    if not serving:
        network.start_coordinator()
    tiny.until(lambda: not network.folder.runs.untold("a"))
    assert network.coordinator.runs == {}
    assert "No plan awaits" in cli("site", "pending", network.root / "a")
    watched = cli("study", "watch", "--identity", network.root / "ana", status=1)
    assert "cancelled by the coordinator's operator" in watched


def test_a_run_cancelled_while_its_offer_is_being_noted_leaves_nothing_pending(
    network, monkeypatch
):
    noting, go_on, noted = threading.Event(), threading.Event(), threading.Event()
    note_offer = ConsentRecord.note_offer

    def slowly(*arguments):
        noting.set()
        go_on.wait(1)  # long enough for an ending that does not wait to be acknowledged
        known = note_offer(*arguments)
        noted.set()
        return known

    monkeypatch.setattr(ConsentRecord, "note_offer", slowly)
    network.start("a")
    run = network.submit()
    assert noting.wait(60)
    network.analyst.cancel(run)
    tiny.until(lambda: not network.folder.runs.untold("a"))
    go_on.set()
    assert noted.wait(60)
    assert network.sites["a"].consent.open_offers() == []


def test_status_names_who_is_connected_and_who_is_awaited(network, cli):
    network.approve("a")
    network.start("a")
    network.submit()

    def settled():
        text = " ".join(cli("coordinator", "status", network.folder.path).split())
        return 'Waiting for "b": it is not connected' in text and "a site connected" in text

    tiny.until(settled)
    network.stop_coordinator()
    assert "not running" in cli("coordinator", "status", network.folder.path)


def test_an_absent_site_ends_the_run_at_the_deadline_by_name(network):
    alone = tiny.study(network.root, ["b"], extra="deadline_hours = 0.0001")
    problem = network.outcome(network.submit(alone)).problem
    assert "site 'b'" in problem and "deadline" in problem and "not connected" in problem


def test_data_that_cannot_support_the_study_is_an_input_fault(network, cli):
    for name in "ab":
        tiny.write_table(network.files[name], [[*r[:3], "1", r[4]] for r in tiny.patients(1)])
    network.begin()
    cli("study", "watch", "--identity", network.root / "ana", status=2)


def test_a_submission_is_checked(network, cli, monkeypatch):
    identity = "--identity", network.root / "ana"
    for sites, words in (([], "names no sites"), (["a", "bb"], 'no site called "bb"')):
        path = tiny.write_study(network.root, sites, name="faulty")
        assert words in cli("study", "submit", path, *identity, status=2)
    monkeypatch.setattr(coordinator, "MAX_OPEN_RUNS", 1)
    network.submit()
    with pytest.raises(RunError, match="limit"):
        network.submit()


@pytest.mark.parametrize("fault", ["not JSON", "too many sites", "too long"])
def test_the_coordinator_does_not_trust_a_plan(network, fault):
    crowd = {"sites": [str(number) for number in range(1001)]}
    plan = {
        "not JSON": "[" * 10_000,
        "too many sites": json.dumps(json.loads(plan_json(network.study)) | crowd),
        "too long": " " * (4 * limits.MAX_PLAN_BYTES),
    }[fault]
    with channel(network.root / "ana", "analyst") as (opened, metadata):
        with pytest.raises(grpc.RpcError) as caught:
            rpc.StudiesStub(opened).Submit(wire.Submission(plan=plan), metadata=metadata)
        expected = "RESOURCE_EXHAUSTED" if fault == "too long" else "INVALID_ARGUMENT"
        assert caught.value.code().name == expected
    assert network.analyst.runs() == []


def reply_with(study, **changes):
    first = tiny.first_query(study)
    shapes = first.reply_shapes(study, first.request())
    arrays = {name: np.ones(shape, np.int64) for name, shape in shapes.items()}
    return pack(arrays | changes, wire.Record())


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("oversized", "past the limit"),
        ("noise", "cannot be decoded"),
        ("not finite", "not finite"),
        ("wrong shape", "wrong shape"),
        ("unknown array", "unknown arrays"),
    ],
)
def test_a_bad_reply_ends_its_run_with_the_site_s_name(network, fault, words):
    alone = tiny.study(network.root, ["b"], name="alone")
    bystander, run = network.submit(tiny.study(network.root, ["a"])), network.submit(alone)
    changes = {
        "not finite": {"arms": np.array([np.nan])},
        "wrong shape": {"arms": np.ones((1, 60), np.int64)},
        "unknown array": {"rows": np.ones(1)},
    }
    with channel(network.root / "b", "site") as line:
        site = MockSite(*line, "b")
        ticket = site.first_request(network.sites["b"]).request.ticket
        if fault == "oversized":
            site.send_frame(wire.Frame(size=2**24, data=bytes(limits.FRAME_BYTES)))
        elif fault == "noise":
            site.send_frame(wire.Frame(size=5, data=b"\xff" * 5))
        else:
            record = reply_with(alone, **changes[fault])
            site.send(run=run, reply=wire.Reply(ticket=ticket, record=record))
        problem = network.outcome(run).problem
    assert problem.startswith("site 'b': malformed reply") and words in problem
    assert network.analyst.status(bystander).state == wire.WAITING


def test_a_study_goes_on_beside_a_site_that_sends_nonsense(network, hold):
    network.add_site("c")
    run = network.begin()
    hold.wait()
    for frame in (wire.Frame(size=2**60, data=b"x"), wire.Frame(data=bytes(2**22)), wire.Frame()):
        with channel(network.root / "c", "site") as line:
            site = MockSite(*line, "c")
            site.receive("ping")
            site.send_frame(frame)
            assert site.verdict()[0] not in (grpc.StatusCode.OK, grpc.StatusCode.DEADLINE_EXCEEDED)
    hold.release()
    network.assert_finishes(run)


@pytest.mark.parametrize(
    "message",
    [
        wire.ToSite(run="../../escape", ending=wire.Ending(state=wire.FINISHED)),
        wire.ToSite(run="0" * 12, request=wire.Request(query="census")),
        None,
    ],
)
def test_a_site_does_not_trust_the_coordinator_s_bytes(network, logged, message):
    network.start("a")
    link = tiny.until(lambda: network.coordinator.links.get("a"))
    data = message.SerializeToString() if message else b"\xff" * 5
    network.loop.call_soon_threadsafe(link.send, data)
    tiny.until(lambda: logged("the coordinator sent something malformed"))
    tiny.until(lambda: network.coordinator.links.get("a") not in (None, link))


def test_metrics(network):
    port = tiny.free_port()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with exposing(network.coordinator.metrics, "127.0.0.1", port):
        run = network.begin()
        rounds = network.outcome(run).stages[-1].rounds
        expected = {
            "causalrff_sites_connected 2.0",
            'causalrff_runs_ended_total{state="finished"} 1.0',
            f"causalrff_rounds_total {rounds}.0",
        }

        def scraped():
            with direct.open(f"http://127.0.0.1:{port}/metrics") as page:
                return set(page.read().decode().splitlines())

        tiny.until(lambda: expected <= scraped())


def test_a_second_coordinator_shares_neither_folder_nor_port(network):
    async def serve(folder, port):
        async with serving(folder, "127.0.0.1", port):
            pass

    with pytest.raises(RunError, match="already serving"):
        network.call(serve(CoordinatorFolder(network.folder.path), 0))
    other = CoordinatorFolder.create(network.root / "other", "127.0.0.1", network.port)
    with pytest.raises(RunError, match="cannot listen"):
        network.call(serve(other, network.port))
