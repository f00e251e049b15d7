"""The real commands, killed without warning at seeded moments of a study, and started again."""

import asyncio
import json
import os
import random
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_limits

from benchmarks.speed.relay import Relay
from causalrff.client.analyst.calls import Analyst
from causalrff.client.site import steward
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.policy import Policy
from causalrff.common.results.model import Model
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.stages import estimate
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.simulation.cluster import HOST, enrol
from causalrff.simulation.memory import MemoryFederation
from causalrff.simulation.sources import Sources
from tests.server.service import tiny


class Rehearsal(MemoryFederation):
    """Notes the stage of each distinct request to site a."""

    def __init__(self, study, files):
        super().__init__(study, Sources.of_sites(files).cohorts(study), Policy())
        self.stage_of = {}

    def stage(self, name, run):
        self._stage = name
        return run()

    def ask(self, query, requests):
        if "a" in requests:
            self.stage_of.setdefault((query.name, requests["a"].digest), self._stage)
        return super().ask(query, requests)


class Barrier(Relay):
    """Holds site a's traffic while `closed()`, so that a kill falls in a known round."""

    def closed(self):
        return False

    async def before_passing(self, upwards, opened):
        while upwards and self.closed():
            await asyncio.sleep(0.001)


class Deployment:
    def __init__(self, root, stack):
        self.root, self._stack, self._processes = root, stack, {}
        self.barrier = stack.enter_context(Barrier())
        hub = CoordinatorFolder.create(root / "coordinator", HOST, tiny.free_port())
        self.files = {n: tiny.write_table(root / f"{n}.csv", tiny.patients(ord(n))) for n in "ab"}
        self.sites = {n: SiteFolder.create(root / n, self.files[n], "") for n in "ab"}
        enrol(hub, hub.authority(), root / "ana", "ana", "analyst")
        enrol(hub, hub.authority(), root / "b", "b", "site")
        hub.settings = hub.settings.model_copy(update={"port": self.barrier.to(hub.settings.port)})
        enrol(hub, hub.authority(), root / "a", "a", "site")
        self.analyst = Analyst(root / "ana")
        for name in ("coordinator", "a", "b"):
            self.start(name)
        tiny.until((root / "coordinator/status.json").exists)

    def start(self, name):
        serve = ["coordinator", "serve", "--metrics", f"{HOST}:0"]
        command = [*(serve if name == "coordinator" else ["site", "run"]), self.root / name]
        with (self.root / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "causalrff", *command],
                stderr=log,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
            )
        self._processes[name] = self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def kill(self, name):
        assert self._processes[name].poll() is None
        self._processes[name].kill()
        self._processes[name].wait()

    def shut_down(self):
        for process in self._processes.values():
            process.terminate()
        return [process.wait(90) for process in self._processes.values()]

    def run_with_kills(self, study, kills, draws):
        """`kills` gives a victim for some of site a's replies, by their number."""
        site = self.sites["a"]
        query = "SELECT count(*) FROM audit WHERE event = 'replied' AND plan = ?"

        def barrier_at(number):
            return lambda: number is not None and site.database.row(query, plan)[0] > number

        plan, numbers = study.plan_hash, sorted(kills)
        self.barrier.closed = barrier_at(numbers[0])
        for each in self.sites.values():
            steward.approve(each, study)
        run = self.analyst.submit(study).id
        for number, following in zip(numbers, [*numbers[1:], None], strict=True):
            tiny.until(barrier_at(number))
            # Half the kills come just after the reply is let through, as it is being journalled.
            if following is not None and draws.random() < 0.5:
                self.barrier.closed = barrier_at(following)
                time.sleep(draws.uniform(0, 0.006))
            self.kill(kills[number])
            self.barrier.closed = barrier_at(following)
            self.start(kills[number])
        *_, status = self.analyst.watch(run, lambda cause: None)
        assert status.state == wire.FINISHED, status.problem
        return run

    def assert_gives(self, run, results, model):
        """To the last digit, and with each site's own model in its folder."""
        assert self.analyst.results(run)[0] == results
        for name, site in self.sites.items():
            tiny.until((file := site.results / run / "model.npz").exists)
            assert Model.read(file).to_bytes() == model.for_site(name).to_bytes()


def rehearse(study, files):
    rehearsal = Rehearsal(study, files)
    with threadpool_limits(1):
        results, model = estimate(rehearsal, tiny.quiet)
    return (results, model.with_own_weights(rehearsal.own_weights())), list(
        rehearsal.stage_of.values()
    )


@pytest.fixture
def deployment(tmp_path):
    with ExitStack() as stack:
        yield Deployment(tmp_path, stack)


def test_a_few_kills_change_nothing_and_a_signal_stops_each_service_cleanly(deployment):
    study, draws = tiny.study(deployment.root), random.Random(0)
    expected, stages = rehearse(study, deployment.files)
    victims = ["coordinator", "a", "b", "coordinator"]
    kills = dict(zip(draws.sample(range(len(stages)), len(victims)), victims, strict=True))
    run = deployment.run_with_kills(study, kills, draws)
    deployment.assert_gives(run, *expected)

    assert deployment.shut_down() == [0, 0, 0]
    lines = (deployment.root / "coordinator.log").read_text().splitlines()
    events = [json.loads(line)["event"] for line in lines]
    assert events.count("run resumed") == 2 and events[-1] == "stopped"


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_fifty_kills_over_every_stage_and_both_sides_change_nothing(deployment):
    draws, hit, stages_met, count = random.Random(1), set(), set(), 0
    for index, confounding in enumerate(["measured", "measured", "latent", "latent"]):
        study = tiny.study(deployment.root, name=f"study-{index}", confounding=confounding)
        expected, stages = rehearse(study, deployment.files)
        kills = {}
        for order, stage in enumerate(dict.fromkeys(stages)):
            number = draws.choice([at for at, name in enumerate(stages) if name == stage])
            kills[number] = "coordinator" if (order + index) % 2 else draws.choice("ab")
        while len(kills) < 13:
            kills.setdefault(draws.randrange(len(stages)), draws.choice(["coordinator", "a", "b"]))

        run = deployment.run_with_kills(study, kills, draws)
        deployment.assert_gives(run, *expected)
        replied = [e for e in deployment.sites["a"].audit.verified() if e.event == "replied"]
        assert sum(entry.run == run for entry in replied) == len(stages)
        hit |= {(stages[number], victim == "coordinator") for number, victim in kills.items()}
        stages_met |= set(stages)
        count += len(kills)
    assert count >= 50
    assert hit == {(stage, side) for stage in stages_met for side in (True, False)}
