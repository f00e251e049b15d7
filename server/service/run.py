"""One open run: the thread that estimates, from its first round to its stored end."""

import asyncio
import json
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from causalrff.common.errors import InputError, RunError
from causalrff.common.results import Results
from causalrff.common.results.blinding import Blinding, Diagnostics
from causalrff.common.results.model import Model
from causalrff.common.storage.durable import DamagedError
from causalrff.common.storage.keys import read_certificate
from causalrff.common.storage.logs import log
from causalrff.proto.codes import meaning
from causalrff.proto.plans import parse_plan
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.feasibility import count_eligible
from causalrff.server.pipeline.federation import Federation
from causalrff.server.pipeline.infer.left_out import naming_left_out, under_plan
from causalrff.server.pipeline.stages import estimate
from causalrff.server.service.blindfold import Blindfold
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.server.service.journal import Journal, discard_journal
from causalrff.server.service.metrics import Metrics
from causalrff.server.service.remote import RemoteFederation
from causalrff.server.service.roll import Roll
from causalrff.server.service.run_store import COUNTS, CRITERIA_ORDER, StoredRun

STORAGE_RETRY_SECONDS = 2.0

Wrap = Callable[[Federation], Federation]
"""Puts something between the estimator and the sites, as a simulation does for its transcript."""


class _Halted(Exception):
    """The thread is to stop and store nothing: the run is cancelled, or will resume later."""


class Run:
    """The `stored` run, which keeps its journal and end in `folder`, and counts in `metrics`.

    The estimator sees its federation through `wrap`.
    """

    def __init__(
        self, stored: StoredRun, folder: CoordinatorFolder, metrics: Metrics, wrap: Wrap
    ) -> None:
        self.id = stored.status.id
        self.study = parse_plan(stored.plan)
        offer = wire.Offer(plan=stored.plan, analyst=stored.analyst)
        authority = read_certificate(folder.authority_file)
        self._roll = Roll(self.study, folder.runs, counting=stored.status.feasibility)
        self.federation = RemoteFederation(self.id, self.study, offer, authority, self._roll)
        self.blindfold = Blindfold(
            self.id, self.study.plan_hash, folder.runs, self._raise_if_stopped
        )
        self.done = asyncio.Event()  # the thread has left
        self._submitted = stored.status
        self._folder = folder
        self._metrics = metrics
        self._wrap = wrap
        self._stages: dict[str, int] = {}
        self._trouble = ""  # what holds the coordinator up
        self._notice = ""  # what befell the run, and is over

    def start(self, on_end: Callable[["Run"], None]) -> None:
        """`on_end` is called on the event loop, once this thread has stored the run's end."""
        loop = asyncio.get_running_loop()

        def work() -> None:
            with suppress(_Halted):
                self._persevere()
                loop.call_soon_threadsafe(on_end, self)
            with suppress(RuntimeError):  # a service that shuts down does not wait for long
                loop.call_soon_threadsafe(self.done.set)

        threading.Thread(target=work, name=f"run-{self.id}", daemon=True).start()

    def halt(self) -> None:
        """Make the thread leave without storing an end."""
        self.federation.stop(_Halted())

    def status(self) -> wire.RunStatus:
        """How far the run is, and whom it waits for."""
        if self.blindfold.holds:
            return self.summary(wire.BLINDED)
        awaited = self.federation.awaited()
        paused = self._trouble or any(code != wire.READY for code in awaited.values())
        problem = self._trouble or self._notice
        status = self.summary(wire.WAITING if paused else wire.RUNNING, problem)
        status.deadline = int(self.federation.deadline) if awaited else 0
        status.can_spare = bool(awaited) and self._roll.can_spare(len(awaited))
        for site, code in awaited.items():
            reason = "it is computing" if code == wire.READY else meaning(code)
            status.awaited.add(site=site, code=code, reason=reason)
        return status

    def summary(self, state: wire.State, problem: str = "") -> wire.RunStatus:
        """The stages so far, as a status with this `state` and `problem`."""
        stages = [wire.RunStatus.Stage(name=n, rounds=r) for n, r in self._stages.copy().items()]
        status = wire.RunStatus(problem=problem, stages=stages)
        status.MergeFrom(self._submitted)
        status.state = state
        for each in self._roll.left_out:
            status.left_out.add(site=each.site, code=each.code.upper(), reason=each.reason)
        return status

    def _persevere(self) -> None:
        """A full disk only pauses a run: it replays its journal until it can write again."""
        while True:
            try:
                self._folder.runs.end(*self._conduct())
                return
            except OSError as error:
                if not self._trouble:
                    log.error("cannot store a run", extra={"run": self.id, "cause": error})
                self._trouble = "the coordinator cannot write to its disk, and keeps trying"
            time.sleep(STORAGE_RETRY_SECONDS)
            self._raise_if_halted()

    def _estimate(self) -> tuple[Results, Model]:
        """Sites answer a repeated request from their logs, so a new start costs only time."""
        self.blindfold.wait()  # after a restart, no site is needed until the run is unblinded
        fingerprints = self.federation.gather()
        self._roll.store()
        path = self._folder.journal_file(self.id)

        def replay() -> tuple[Results, Model]:
            with closing(Journal(path, self.federation)) as journal:
                journal.hold_to(fingerprints)
                return estimate(self._wrap(journal), self._note_progress, self._unblind)

        try:
            return replay()
        except DamagedError as error:
            self._notice = "its journal was damaged, so the run started again"
            log.error(self._notice, extra={"run": self.id, "cause": error})
        discard_journal(path)
        self._stages = {}
        return replay()

    def _unblind(self, found: Diagnostics) -> Blinding:
        return self.blindfold.unblind(naming_left_out(self.study, self._roll.left_out, found))

    def _count(self) -> None:
        runs = self._folder.runs
        order = json.loads(runs.settled(self.study.plan_hash, CRITERIA_ORDER) or "[]")
        found = count_eligible(self.study, order, self.federation, lambda: self._roll.left_out)
        runs.settle(self.id, COUNTS, found.model_dump_json())

    def _conduct(self) -> tuple[wire.RunStatus, wire.Findings | None]:
        try:
            if self._submitted.feasibility:
                self._count()
                return self.summary(wire.FINISHED), None
            found = self._estimate()
            results, model = under_plan(self.study, self._roll.left_out, *found)
            self._raise_if_stopped()  # a site may withdraw after its last reply
            findings = wire.Findings(
                results=results.model_dump_json().encode(), model=model.to_bytes()
            )
        except (_Halted, OSError):
            raise
        except (InputError, RunError) as error:
            status = self.summary(wire.FAILED, str(error))
            status.input_fault = isinstance(error, InputError)
            return status, None
        except Exception:
            self._raise_if_halted()
            log.exception("a run met an internal error", extra={"run": self.id})
            return self.summary(
                wire.FAILED, "an internal error; the coordinator's log has it"
            ), None
        return self.summary(wire.FINISHED), findings

    def _note_progress(self, stage: str, rounds: int) -> None:
        if stage not in self._stages:
            log.info("stage begun", extra={"run": self.id, "stage": stage})
        elif rounds > self._stages[stage]:
            self._metrics.rounds.inc()
            self._trouble = ""
        self._stages[stage] = max(rounds, self._stages.get(stage, 0))

    def _raise_if_stopped(self) -> None:
        if self.federation.stopped:
            raise self.federation.stopped

    def _raise_if_halted(self) -> None:
        if isinstance(self.federation.stopped, _Halted):
            raise self.federation.stopped
