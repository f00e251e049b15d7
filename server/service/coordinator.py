"""The coordinator's live state: connected sites and open runs. It belongs to the event loop."""

import asyncio
from contextlib import suppress

import grpc

from causalrff.common.errors import InputError, MalformedError, RunError
from causalrff.common.names import did_you_mean, listed
from causalrff.common.storage.logs import log
from causalrff.common.study.plan import Study
from causalrff.proto.limits import MAX_OPEN_RUNS
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pipeline.feasibility import check_countable
from causalrff.server.service.endings import Endings
from causalrff.server.service.folder import CoordinatorFolder
from causalrff.server.service.links import PING, Link
from causalrff.server.service.metrics import Metrics
from causalrff.server.service.run import Run, Wrap
from causalrff.server.service.run_store import StoredRun

RIVAL_PATIENCE_SECONDS = 5.0


class Coordinator:
    """The service that runs from `folder`."""

    def __init__(self, folder: CoordinatorFolder) -> None:
        self.folder = folder
        self.metrics = Metrics()
        self.links: dict[str, Link] = {}
        self.runs: dict[str, Run] = {}
        self.wrap: Wrap = lambda federation: federation
        self.mismatched: dict[str, str] = {}  # why a site was last turned away, if for its release
        self._endings = Endings(folder.runs)
        self._submitting = asyncio.Lock()

    def resume(self) -> None:
        """Take up every run that was open when the service last stopped."""
        self.folder.journals.mkdir(mode=0o700, exist_ok=True)
        open_runs = {stored.status.id: stored for stored in self.folder.runs.open_runs()}
        wanted = tuple(self.folder.journal_file(run).name for run in open_runs)
        for journal in self.folder.journals.iterdir():
            if not journal.name.startswith(wanted):
                if (run := journal.name.partition(".")[0]) in open_runs and journal.suffix == ".db":
                    log.info("another release began a run, so it starts again", extra={"run": run})
                journal.unlink()
        for run, stored in open_runs.items():
            try:
                self._open(stored)
                log.info("run resumed", extra={"run": run})
            except MalformedError as fault:  # another release accepted it
                stored.status.state, stored.status.problem = wire.FAILED, str(fault)
                self.folder.runs.end(stored.status)

    async def suspend(self) -> None:
        """Stop every run and stream, so that the runs resume at the next start."""
        runs = list(self.runs.values())
        for run in runs:
            run.halt()
        for link in self.links.values():
            link.cut(grpc.StatusCode.UNAVAILABLE, "the coordinator is shutting down")
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                for run in runs:
                    await run.done.wait()

    async def submit(self, study: Study, analyst: str, order: list[str] | None) -> wire.RunStatus:
        """Store and start a run of `study` for the `analyst` of this name.

        With an `order` of its criteria, the run only counts the eligible patients.
        """
        if order is not None:
            check_countable(study, order)
        self._check_sites(study)
        async with self._submitting:
            if len(self.runs) >= MAX_OPEN_RUNS:
                raise RunError(
                    f"the coordinator has {MAX_OPEN_RUNS} open runs, which is its limit. "
                    "Cancel one, or wait until one ends."
                )
            stored = await asyncio.to_thread(self.folder.runs.add, study, analyst, order)
            self._open(stored)
        log.info("run submitted", extra={"run": stored.status.id, "analyst": analyst})
        return stored.status

    async def cancel(self, run_id: str) -> None:
        """End the run with this `run_id`, if it is open."""
        if run := self.runs.get(run_id):
            status = run.summary(wire.CANCELLED)
            await asyncio.to_thread(self.folder.runs.end, status)
            run.halt()
            self._close(run)

    def drop_cancelled(self) -> None:
        """Stop the runs that the operator's command has stored as cancelled."""
        for run_id in self.runs.keys() - self.folder.runs.open_ids():
            self.runs[run_id].halt()
            self._close(self.runs[run_id])

    def status(self, run_id: str) -> wire.RunStatus:
        """The status of the run with this `run_id`, and why each absent site is absent."""
        if run_id not in self.runs:
            return self.folder.runs.status(run_id)
        status = self.runs[run_id].status()
        if absent := [each for each in status.awaited if each.code == wire.ABSENT]:
            members = self.folder.members.current()
            for awaited in absent:
                if awaited.site in self.links:
                    awaited.reason = "it is reading the plan and its data"
                elif awaited.site not in members:
                    awaited.reason = "it is invited, but not yet enrolled"
                elif fault := members[awaited.site].fault:
                    awaited.reason = f"its certificate is {fault}"
                elif awaited.site in self.mismatched:
                    awaited.reason = self.mismatched[awaited.site]
        return status

    async def admit(self, link: Link) -> bool:
        """Take a site's `link` in, unless another daemon with its identity is alive."""
        while rival := self.links.get(link.site):
            if rival.instance != link.instance and await rival.is_alive(RIVAL_PATIENCE_SECONDS):
                return False
            rival.cut(grpc.StatusCode.ABORTED, "a newer connection of this site took over")
            self.dismiss(rival)
        self.links[link.site] = link
        self.mismatched.pop(link.site, None)
        log.info("site connected", extra={"site": link.site})
        link.send(PING)
        for run in self.runs.values():
            run.federation.seat(link)
        self._endings.tell(link)
        return True

    def dismiss(self, link: Link) -> None:
        """Forget a `link` whose stream has ended."""
        if self.links.get(link.site) is link:
            del self.links[link.site]
            log.info("site disconnected", extra={"site": link.site})
            for run in self.runs.values():
                run.federation.unseat(link)

    async def hear(self, link: Link, message: wire.FromSite) -> None:
        """Act on a `message` that came by `link`.

        One about a run that has just ended is no fault.
        """
        run = self.runs.get(message.run)
        match message.WhichOneof("kind"):
            case "reply" if run:
                run.federation.hear_reply(link, message.reply)
            case "standing" if run:
                run.federation.hear_standing(link, message.standing)
            case "ending_received":
                await self._endings.acknowledge(link, message.run)
            case None:
                raise MalformedError("a message is of no known kind")

    def _check_sites(self, study: Study) -> None:
        if not study.sites:
            raise InputError('the study names no sites. Add sites = ["...", "..."] to its file.')
        known = [name for name, role in self.folder.members.expected().items() if role == "site"]
        if unknown := sorted(set(study.sites) - set(known)):
            raise InputError(
                f"sites: the coordinator has no site called {listed(unknown)}. Mend the name, or "
                f"ask the operator to invite it.{did_you_mean(unknown[0], known)}"
            )

    def _open(self, stored: StoredRun) -> None:
        run = self.runs[stored.status.id] = Run(stored, self.folder, self.metrics, self.wrap)
        for link in self.links.values():
            run.federation.seat(link)
        run.start(self._close)

    def _close(self, run: Run) -> None:
        if not self.runs.pop(run.id, None):
            return
        status = self.folder.runs.status(run.id)
        state = wire.State.Name(status.state).lower()
        log.info("run ended", extra={"run": run.id, "state": state, "problem": status.problem})
        self.metrics.runs_ended.labels(state).inc()
        for site in run.study.sites:
            if link := self.links.get(site):
                self._endings.tell(link)
        with suppress(OSError):  # whatever is left goes at the next start
            for file in self.folder.journals.glob(f"{run.id}.*"):
                file.unlink()
