"""`simulate --transport grpc`, with a process for each site."""

import asyncio
import os
import random
import resource
import signal
import struct
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from benchmarks.speed.relay import Relay
from causalrff.client.site.policy import Policy
from causalrff.common.errors import InputError, SiteError
from causalrff.proto.arrays import to_bytes, unpack
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.coordinator import Coordinator
from causalrff.server.service.links import Link
from causalrff.server.service.remote import RemoteFederation
from causalrff.simulation import loopback, memory
from causalrff.simulation.processes import ONE_THREAD, SHARED_PROCESSES
from causalrff.simulation.sources import Sources
from tests.server.service import tiny

CONFOUNDING = ["measured", pytest.param("latent", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def processes(monkeypatch, tmp_path):
    """Those that the test starts. None may outlive it, and no folder either."""
    started, launch = [], subprocess.Popen.__init__

    def noted(process, *args, **options):
        launch(process, *args, **options)
        started.append(process)

    monkeypatch.setattr(subprocess.Popen, "__init__", noted)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield started
    assert all(process.returncode is not None for process in started)
    assert list(tmp_path.glob("causalrff-*")) == []


def children(process):
    """The ids of a process's living children."""
    if sys.platform != "linux":
        pytest.skip("processes are found through /proc")
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if int(parent) == process.pid and state != "Z":
                found.append(int(stat.parent.name))
    return sorted(found)


def site_processes(starter, count):
    return tiny.until(lambda: len(found := children(starter)) == count and found)


def has_ended(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


def hospitals(folder, tables):
    paths = (folder / f"{index}.csv" for index in range(len(tables)))
    return {name: tiny.write_table(next(paths), rows) for name, rows in tables.items()}


class Jitter(Relay):
    draws = random.Random(0)

    async def before_passing(self, upwards, opened):
        await asyncio.sleep(0.004 * self.draws.random())


@pytest.mark.parametrize("confounding", CONFOUNDING)
def test_grpc_equals_memory_whatever_the_order_of_rows_columns_and_replies(
    tmp_path, monkeypatch, confounding
):
    names = ["Czech Republic", "../x", "<script>" + "é" * 70]
    tables = {name: tiny.patients(seed) for seed, name in enumerate(names)}
    study, files = tiny.study(tmp_path, [], confounding=confounding), hospitals(tmp_path, tables)
    expected, expected_model = tiny.in_memory(study, files)

    for name, rows in tables.items():
        tiny.write_table(files[name], random.Random(1).sample(rows, len(rows)), (4, 2, 0, 3, 1))
    arrivals, hear, stages = defaultdict(tuple), Coordinator.hear, []

    def noted(coordinator, link, message):
        arrivals[message.reply.ticket] += (link.site,)
        return hear(coordinator, link, message)

    monkeypatch.setattr(Coordinator, "hear", noted)
    sources = Sources.of_sites(dict(reversed(files.items())))
    with Jitter() as relay:
        found, model = loopback.run(
            study, sources, None, lambda *at: stages.append(at), detour=relay.to
        )

    assert found == expected
    patients = pl.read_csv(files["../x"])
    for name in names:
        effects = [each.effect(patients, site=name) for each in (model, expected_model)]
        np.testing.assert_array_equal(*effects)
    assert model.to_bytes() == expected_model.to_bytes()
    assert len({order for order in arrivals.values() if len(order) == 3}) > 2
    assert stages[-1][1] == found.rounds


PLANTED = {"patient": "NHS-4857773456", "age": "73.918273645", "score": "14.564738291"}


def leaks(data):
    """The planted values that these bytes hold, as text or as floats."""
    forms = {text[:7].encode(): text for text in PLANTED.values()}
    for text in (PLANTED["age"], PLANTED["score"]):
        forms |= {struct.pack(form, float(text)): text for form in ("<d", "<f")}
    return {text for form, text in forms.items() if form in data}


def record_traffic(monkeypatch, study, files):
    """Every message either way, as (site, message), as it leaves or enters the coordinator."""
    traffic, send, hear = [], Link.send, Coordinator.hear

    def sending(link, data):
        traffic.append((link.site, wire.ToSite.FromString(data)))
        send(link, data)

    def hearing(coordinator, link, message):
        traffic.append((link.site, message))
        return hear(coordinator, link, message)

    with monkeypatch.context() as patch:
        patch.setattr(Link, "send", sending)
        patch.setattr(Coordinator, "hear", hearing)
        with loopback.federation(study, Sources.of_sites(files)) as federation:
            federation.conduct(study, tiny.quiet)
            tiny.until(lambda: sum(m.WhichOneof("kind") == "ending" for _, m in traffic) == 3)
    return traffic


@pytest.mark.parametrize("confounding", CONFOUNDING)
def test_traffic_holds_no_patient_s_value_and_sends_each_context_once(
    tmp_path, monkeypatch, confounding
):
    counts = {"a": 53, "b": 211, "c": 2503}
    planted = [PLANTED["patient"], PLANTED["age"], "F", "1", PLANTED["score"]]
    tables = {name: [*tiny.patients(count, count - 1), planted] for name, count in counts.items()}
    study = tiny.study(tmp_path, counts, confounding=confounding)
    traffic = record_traffic(monkeypatch, study, hospitals(tmp_path, tables))

    assert leaks(to_bytes({"age": np.float32([PLANTED["age"]])})) == {PLANTED["age"]}
    contexts, replies = defaultdict(list), defaultdict(list)
    for site, message in traffic:
        assert leaks(message.SerializeToString()) == set()
        kind = message.WhichOneof("kind")
        if kind in ("request", "reply"):
            arrays = unpack(getattr(message, kind).record)
            assert not set(counts.values()) & {n for each in arrays.values() for n in each.shape}
        if kind == "reply":
            replies[site].append(message.reply.ticket)
        contexts[site] += [context.digest for context in getattr(message, "contexts", [])]
    for site in counts:
        assert len(replies[site]) == len(set(replies[site])) > 10
        assert len(contexts[site]) == len(set(contexts[site])) > 10


def test_a_bad_file_is_named_with_its_column_and_line(tmp_path):
    rows = tiny.patients(1)
    rows[5][1] = "sixty"
    files = hospitals(tmp_path, {"a": rows})
    with pytest.raises(InputError, match=r"(?s)0\.csv.*age") as caught:
        loopback.run(tiny.study(tmp_path, []), Sources.of_sites(files), None, tiny.quiet)
    assert "line 7" in str(caught.value)


@pytest.mark.parametrize("transport", [memory, loopback])
def test_a_policy_s_refusal_is_explained(tmp_path, transport):
    sources = Sources.of_sites(hospitals(tmp_path, {"a": tiny.patients(1, 49)}))
    with pytest.raises(InputError, match=r"site 'a' .* 49 rows, and min_rows is 50"):
        transport.run(tiny.study(tmp_path, []), sources, Policy(), tiny.quiet)


def before_first_round(monkeypatch, act):
    ask = RemoteFederation.ask

    def asking(*arguments):
        monkeypatch.setattr(RemoteFederation, "ask", ask)
        act()
        return ask(*arguments)

    monkeypatch.setattr(RemoteFederation, "ask", asking)


@pytest.mark.parametrize("begun", [False, True])
@pytest.mark.slow
def test_a_site_whose_process_dies_is_not_waited_for(tmp_path, monkeypatch, processes, begun):
    files = hospitals(tmp_path, {"a": tiny.patients(1), "b": tiny.patients(2)})
    study = tiny.study(tmp_path)
    with loopback.federation(study, Sources.of_sites(files)) as federation:
        kill = partial(os.kill, site_processes(processes[0], 2)[1], signal.SIGKILL)
        if begun:
            before_first_round(monkeypatch, kill)
        else:
            kill()
        with pytest.raises(SiteError, match="site 'b': its process ended, with status -9"):
            federation.conduct(study, tiny.quiet)


@pytest.mark.slow
def test_a_site_that_loses_its_connection_is_not_waited_for(tmp_path, monkeypatch):
    class Severed(Relay):
        cut = False

        async def before_passing(self, upwards, opened):
            if self.cut:
                raise OSError

    sources = Sources.of_sites(hospitals(tmp_path, {"a": tiny.patients(1)}))
    before_first_round(monkeypatch, lambda: setattr(Severed, "cut", True))
    monkeypatch.setattr(loopback, "EXIT_PATIENCE_SECONDS", 0.1)
    with Severed() as relay, pytest.raises(SiteError, match="site 'a': it is not connected"):
        loopback.run(tiny.study(tmp_path, []), sources, None, tiny.quiet, detour=relay.to)


@pytest.mark.parametrize("dying", ["parent", "starter"])
@pytest.mark.slow
def test_no_site_s_process_is_left_behind(tmp_path, processes, dying):
    files = hospitals(tmp_path, {"a": tiny.patients(1), "b": tiny.patients(2)})
    with loopback.federation(tiny.study(tmp_path), Sources.of_sites(files)):
        sites = site_processes(processes[0], 2)
        if dying == "parent":
            processes[0].stdin.close()  # as the death of this process would
        else:
            processes[0].kill()
        tiny.until(lambda: all(map(has_ended, sites)))


@pytest.mark.skipif(sys.platform != "linux", reason="only there are sites forked")
def test_what_is_loaded_before_sites_are_forked_starts_no_thread():
    count = "import os, causalrff.simulation.site_process; print(os.listdir('/proc/self/task'))"
    threads = subprocess.check_output([sys.executable, "-c", count], env=os.environ | ONE_THREAD)
    assert threads.count(b",") == 0


@pytest.fixture
def few_open_files():
    """Too few for a hundred sites, as a shell's usual limit is for a thousand."""
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + 64, usual[1])
    )
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, usual)


@pytest.mark.slow
def test_a_hundred_sites_share_a_few_processes(tmp_path, processes, few_open_files):
    files = hospitals(tmp_path, {str(number): tiny.patients(number, 30) for number in range(100)})
    study = tiny.study(tmp_path, sorted(files))
    with loopback.federation(study, Sources.of_sites(files)) as federation:
        found, _ = federation.conduct(study, tiny.quiet)
        assert len(children(processes[0])) == SHARED_PROCESSES
    assert found == tiny.in_memory(study, files)[0]
