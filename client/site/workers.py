"""What a daemon keeps from one connection to the next: its runs, and the threads they use."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from causalrff.client.analyst.calls import read_findings
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.participation import Participation
from causalrff.client.transport.dialling import backoff
from causalrff.common.records import expect
from causalrff.common.results import Results
from causalrff.common.results.model import Model
from causalrff.common.storage.durable import whole_folder
from causalrff.common.storage.logs import log
from causalrff.proto.limits import MAX_OPEN_RUNS
from causalrff.proto.v1 import causalrff_pb2 as wire

SaveResult = Callable[[Results, Model, Path], None]


@dataclass
class Worker:
    """A run and its one thread, so that no run waits for another."""

    participation: Participation
    thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))


class Workers:
    """The open runs of the site with this `folder` and `name`. `save` writes their results."""

    def __init__(self, folder: SiteFolder, name: str, save: SaveResult | None) -> None:
        self.name = name
        self._folder = folder
        self._save = save
        threads = folder.settings.threads or os.cpu_count() or 1
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None
        self._workers: dict[str, Worker] = {}
        self._saving = asyncio.Lock()  # one at a time, since each holds a model in memory

    def worker(self, run: str, offer: wire.Offer) -> Worker:
        """The worker for a `run` with this `offer`, which is made when the run is first offered."""
        if run not in self._workers:
            # Twice, since the ends of as many runs may still be on their way.
            expect(len(self._workers) < 2 * MAX_OPEN_RUNS, "too many runs are offered")
            part = Participation(self._folder, self.name, run, offer, self._pool)
            self._workers[run] = Worker(part)
        worker = self._workers[run]
        expect(not worker.participation.ended, "a run is offered after its end")
        if worker.participation.offer != offer:
            worker.participation = Participation(self._folder, self.name, run, offer, self._pool)
        return worker

    async def end(self, run: str, ending: wire.Ending) -> bool:
        """Save the `ending` of a `run`. False if the coordinator should send that again.

        It does so only on the next connection, so a full disk is waited out here.
        """

        def log_once(tried: RetryCallState) -> None:
            if tried.attempt_number == 1 and tried.outcome:
                log.error(trouble, extra=facts, exc_info=tried.outcome.exception())

        trouble, facts = "cannot keep a run's results", {"site": self.name, "run": run}
        patiently = AsyncRetrying(
            retry=retry_if_exception_type(OSError), wait=backoff(), before_sleep=log_once
        )
        try:
            await patiently(self._end, run, ending)
        except Exception:
            log.exception(trouble, extra=facts)
            return False
        return True

    async def _end(self, run: str, ending: wire.Ending) -> None:
        state = wire.State.Name(ending.state).lower()
        if worker := self._workers.get(run):
            worker.participation.ended = True
            if ending.state != wire.FINISHED:  # at once, to withhold any reply under way
                await asyncio.to_thread(self._folder.consent.close, run, state)
            # Its thread may still be noting the offer, which would then stay pending for ever.
            await asyncio.to_thread(worker.thread.shutdown, cancel_futures=True)
            self._workers.pop(run, None)
        async with self._saving:
            await asyncio.to_thread(self._keep, run, ending)

    def _keep(self, run: str, ending: wire.Ending) -> None:
        state = wire.State.Name(ending.state).lower()
        facts = {"site": self.name, "run": run, "state": state}
        if self._save and ending.HasField("findings") and self._folder.consent.joined_plan(run):
            folder = self._folder.results / run
            if not folder.exists():  # it does if only the acknowledgement was lost
                results, model = read_findings(ending.findings)
                if own := self._folder.run_state.weights(run):
                    model = model.with_own_weights({self.name: own})
                with whole_folder(folder) as draft:
                    self._save(results, model, draft)
            facts["results"] = str(folder)
        self._folder.consent.close(run, state)
        if self._save or ending.state != wire.FINISHED:  # else a simulation collects the weights
            self._folder.run_state.discard(run)
        self._folder.discard_snapshots()
        log.info("run ended", extra=facts)
