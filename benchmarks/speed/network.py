"""What the network costs: a round, the rounds of a study, many studies, and a long link.

Each function takes a `scale`, by which its numbers of studies or sites are multiplied.
"""

import math
import os
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import polars as pl

from benchmarks.latent_worlds import LATENT_WORLDS
from benchmarks.speed.commands import scratch
from benchmarks.speed.echo import echo
from benchmarks.speed.relay import Relay
from benchmarks.store import Figures
from benchmarks.stroke import STUDY, stroke_sites
from benchmarks.worlds import REPORTING_SEED, family_world
from causalrff.client.analyst.calls import Analyst
from causalrff.client.site.policy import NO_POLICY
from causalrff.common.queries.fit import FIT
from causalrff.common.queries.tune import TUNE
from causalrff.common.study.plan import Study, read_study
from causalrff.proto.arrays import to_bytes
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.server.service.journal import Journal
from causalrff.simulation import cluster, loopback, memory, processes
from causalrff.simulation.processes import ONE_THREAD, SiteProcesses
from causalrff.simulation.sources import Sources

ROUND_TRIP_SECONDS = 0.05
READY_SITES = [Path(__file__).with_name("ready_sites.py")]


def round_cost(scale: float, ready: bool) -> Figures:
    """The median round of real studies at two sites, and echoes of its bytes timed right after.

    A round runs from the coordinator's asking to its having journalled the total, masks included.
    The echo does no arithmetic. So either the sites have their sums `ready` from an earlier run, or
    one site's arithmetic, on 100 rows, is timed in memory and taken off. One echo is with a single
    peer, and the other with as many as the round has sites.
    """
    study, sources = _generated([100, 100], binary=True, model={"transfer": "pooled"})
    times: defaultdict[tuple[str, str], list[float]] = defaultdict(list)

    def journalled(journal: Journal, query: Any, requests: Any) -> Any:
        began = time.perf_counter()
        totals = total(journal, query, requests)
        times[query.name, "round"].append(time.perf_counter() - began)
        request = requests[study.sites[0]]
        # A request's parts cross the wire only when they are new.
        new = [part for digest, part in request.descendants.items() if digest not in seen]
        seen.update(request.descendants)
        out = sum(len(to_bytes(part.own_arrays())) for part in (request, *new))
        back = 8 * math.prod(query.masked_shape(study, request))
        # The second echo finds the processor's caches warm, so they take turns at being first.
        order.reverse()
        for name, exchange in order:
            times[query.name, name].append(exchange(out, back))
        times[query.name, "bytes"].append(out + back)
        return totals

    def timed(query: Any) -> Any:
        def computing(*arguments: Any, compute: Any = query.compute) -> Any:
            began = time.perf_counter()
            reply = compute(*arguments)
            times[query.name, "arithmetic"].append(time.perf_counter() - began)
            return reply

        return patch.object(query, "compute", computing)

    total, program = Journal.total, READY_SITES if ready else processes.PROGRAM
    with (
        echo(1) as with_one,
        echo(len(study.sites)) as with_both,
        patch.object(processes, "PROGRAM", program),
        loopback.federation(study, sources) as net,
    ):
        first, _ = net.conduct(study, _quiet)
        order = [("one", with_one), ("both", with_both)]
        for _ in range(math.ceil(15 * scale)):
            seen: set[bytes] = set()
            with patch.object(Journal, "total", journalled), timed(TUNE), timed(FIT):
                assert net.conduct(study, _quiet)[0].effects == first.effects
                if not ready:
                    memory.run(study, sources, None, _quiet)

    def figures(name: str) -> Figures:
        ms = {
            f"{key}_ms": 1000 * statistics.median(times[name, key] or [0])
            for key in ("round", "arithmetic", "one", "both")
        }
        cost = ms["round_ms"] - ms["arithmetic_ms"]
        ratios = {f"{key}_ratio": cost / ms[f"{key}_ms"] for key in ("one", "both")}
        return ms | ratios | {"bytes": statistics.median(times[name, "bytes"])}

    return {name: figures(name) for name in (TUNE.name, FIT.name)}


def coordinator_memory(scale: float) -> Figures:
    """The resident memory of `causalrff coordinator serve` after each of many different studies."""
    (study, sources), studies = _generated([100] * 3), max(round(50 * scale), 5)
    resident = []
    with _served(study, sources) as (net, pid):
        for seed in range(studies):
            net.conduct(study.model_copy(update={"seed": seed}), _quiet)
            pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
            resident.append(pages * os.sysconf("SC_PAGE_SIZE") / 2**20)
    fifth = studies // 5
    early, late = map(statistics.median, (resident[fifth : 2 * fifth], resident[-fifth:]))
    return {"early_mib": early, "late_mib": late, "ratio": late / early, "each_mib": resident}


def distance(scale: float, confounding: str) -> Figures:
    """The stroke trial's 17 largest countries, a process each, near and far from the coordinator.

    Waiting is the longer of the time that the delay added and one round trip a round: sites that
    share two cores compute during each other's delays, which real ones could not gain from.
    """
    countries = list(stroke_sites("COUNTRY", least_rows=200).items())
    sources = Sources.of_sites(dict(countries[: max(round(len(countries) * scale), 2)]))
    plan = read_study(STUDY).model_dump(exclude_defaults=True)
    study = Study.model_validate(plan | {"confounding": confounding, "sites": sources.names})
    seconds = []
    for round_trip in (0.0, ROUND_TRIP_SECONDS):
        with Relay(round_trip) as relay, loopback.federation(study, sources, None, relay.to) as net:
            began = time.perf_counter()
            results, _ = net.conduct(study, _quiet)
            seconds.append(time.perf_counter() - began)
    sites, (near, far) = len(sources.names), seconds
    return {
        "sites": sites,
        "rounds": results.rounds,
        "near_seconds": near,
        "far_seconds": far,
        "waiting_seconds": max(far - near, results.rounds * ROUND_TRIP_SECONDS),
        "sent_bytes_a_site": relay.bytes_up // sites,
        "received_bytes_a_site": relay.bytes_down // sites,
    }


def latent_rounds(scale: float, world: str) -> Figures:
    """The rounds and the finding of a latent study of a named `world`, which has one size."""
    results = LATENT_WORLDS[world](REPORTING_SEED).fit("latent").results
    found = {"rounds": results.rounds, "dimension": results.latent.dimension}
    return found | results.effects[results.primary].model_dump()


def _generated(rows: Sequence[int], binary: bool = False, **keys: Any) -> tuple[Study, Sources]:
    world = family_world(0, rows, [0] * len(rows), binary=binary)
    study = world.study(sites=world.names, **keys)
    frames = {
        name: pl.DataFrame(site.covariates, list(study.covariates), orient="row").with_columns(
            w=site.treatment, y=site.outcome
        )
        for name, site in zip(world.names, world.sites, strict=True)
    }
    return study, Sources.of_sites(frames)


@contextmanager
def _served(study: Study, sources: Sources) -> Iterator[tuple[loopback.Loopback, int]]:
    """A federation whose coordinator has a process to itself, and that process's id."""
    with ExitStack() as stack:
        root = stack.enter_context(scratch())
        with socket.create_server((cluster.HOST, 0)) as probe:
            hub = CoordinatorFolder.create(root / "hub", *probe.getsockname())
        cluster.enrol(hub, hub.authority(), root / "analyst", "analyst", "analyst")
        for name, (data, mapping) in sources.files(root, study).items():
            cluster.set_up_site(root / name, data, mapping, NO_POLICY, 256)
            cluster.enrol(hub, hub.authority(), root / name, name, "site")
        serve = ["coordinator", "serve", hub.path, "--metrics", f"{cluster.HOST}:0"]
        service = subprocess.Popen(
            [sys.executable, "-m", "causalrff", *serve],
            stderr=subprocess.DEVNULL,
            env=os.environ | ONE_THREAD,
        )
        stack.enter_context(service)
        stack.callback(service.terminate)
        while service.poll() is None and not hub.status_file.exists():
            time.sleep(0.05)
        sites = stack.enter_context(closing(SiteProcesses()))
        sites.begin(folders := {name: root / name for name in sources.names})
        yield loopback.Loopback(Analyst(root / "analyst"), sites, folders), service.pid


def _quiet(stage: str, rounds: int) -> None:
    pass
