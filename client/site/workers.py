"""What a daemon keeps from one connection to the next: its runs, and the threads they use."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from causalrff.client.analyst.calls import read_findings
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.participation import Participation
from causalrff.client.transport.dialling import Backoff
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


class Site:
    def __init__(self, folder: SiteFolder, name: str, save: SaveResult | None) -> None:
        self.name = name
        self._folder = folder
        self._save = save
        threads = folder.settings.threads or os.cpu_count() or 1
        self._pool = ThreadPoolExecutor(threads) if threads > 1 else None
        self._workers: dict[str, Worker] = {}
        self._saving = asyncio.Lock()  # one at a time, since each holds a model in memory

    def worker(self, run: str, offer: wire.Offer) -> Worker:
        if run not in self._workers:
            # Twice, since the ends of as many runs may still be on their way.
            expect(len(self._workers) < 2 * MAX_OPEN_RUNS, "too many runs are offered")
            part = Participation(self._folder, self.name, run, offer, self._pool)
            self._workers[run] = Worker(part)
        worker = self._workers[run]
        if worker.participation.offer != offer:
            worker.participation = Participation(self._folder, self.name, run, offer, self._pool)
        return worker

    def free(self, run: str) -> None:
        if worker := self._workers.pop(run, None):
            worker.thread.shutdown(wait=False, cancel_futures=True)

    async def keep(self, run: str, ending: wire.Ending) -> bool:
        """Save how a run ended. False if the coordinator should send that again.

        It does so only on the next connection, so a full disk is waited out here.
        """
        backoff, logged = Backoff(), False
        while True:
            try:
                async with self._saving:
                    await asyncio.to_thread(self._keep, run, ending)
                return True
            except Exception as error:
                if not logged:
                    facts = {"site": self.name, "run": run}
                    log.exception("cannot keep a run's results", extra=facts)
                if not isinstance(error, OSError):
                    return False
            logged = True
            await asyncio.sleep(backoff.next())

    def _keep(self, run: str, ending: wire.Ending) -> None:
        state = wire.State.Name(ending.state).lower()
        facts = {"site": self.name, "run": run, "state": state}
        if self._save and ending.state == wire.FINISHED and self._folder.consent.joined_plan(run):
            folder = self._folder.results / run
            if not folder.exists():  # it does if only the acknowledgement was lost
                with whole_folder(folder) as draft:
                    self._save(*read_findings(ending.findings), draft)
            facts["results"] = str(folder)
        self._folder.consent.close(run, state)
        self._folder.discard_snapshots()
        log.info("run ended", extra=facts)
