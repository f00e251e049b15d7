"""The gRPC service for analysts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import grpc

from causalrff.common.errors import InputError, MalformedError, RunError
from causalrff.common.names import printable, quoted
from causalrff.common.storage.logs import log
from causalrff.proto.frames import cut
from causalrff.proto.plans import parse_plan
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.access import Access, Call
from causalrff.server.service.coordinator import Coordinator
from causalrff.server.service.run_store import COUNTS, DIAGNOSTICS

_WATCH_SECONDS = 0.2


class StudyService:
    """Answers, for the `coordinator`, the analysts' calls that `access` admits."""

    def __init__(self, coordinator: Coordinator, access: Access) -> None:
        self._coordinator = coordinator
        self._store = coordinator.folder.runs
        self._access = access

    async def Submit(self, submission: wire.Submission, call: Call) -> wire.RunStatus:
        """Start a run of the plan in `submission`, for whoever makes the `call`."""
        async with self._analyst(call) as analyst:
            counts = submission.HasField("feasibility")
            order = list(submission.feasibility.order) if counts else None
            submitting = self._coordinator.submit(parse_plan(submission.plan), analyst, order)
            # Shielded, so that a caller who hangs up cannot leave a run stored but not started.
            return await asyncio.shield(submitting)

    async def List(self, _: wire.Empty, call: Call) -> None:
        """Write to the `call` the status of each of its analyst's runs."""
        async with self._analyst(call) as analyst:
            for run in self._store.ids(analyst):
                await call.write(self._coordinator.status(run))

    async def Status(self, run: wire.RunId, call: Call) -> wire.RunStatus:
        """The status of a `run` of whoever makes the `call`."""
        async with self._analyst(call, run):
            return self._coordinator.status(run.id)

    async def Watch(self, run: wire.RunId, call: Call) -> None:
        """Write to the `call` each new status of the `run`, until it ends."""
        async with self._analyst(call, run):
            told = None
            while live := self._coordinator.runs.get(run.id):
                if (status := self._coordinator.status(run.id)) != told:
                    await call.write(told := status)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_WATCH_SECONDS):
                        await live.done.wait()
                await self._access.member(call)
                if live.done.is_set() and run.id in self._coordinator.runs:
                    await call.abort(
                        grpc.StatusCode.UNAVAILABLE, "the coordinator is shutting down"
                    )
            await call.write(self._store.status(run.id))

    async def Cancel(self, run: wire.RunId, call: Call) -> wire.RunStatus:
        """End a `run` of whoever makes the `call`."""
        async with self._analyst(call, run):
            await asyncio.shield(self._coordinator.cancel(run.id))
            return self._store.status(run.id)

    async def Unblind(self, run: wire.RunId, call: Call) -> wire.RunStatus:
        """Let a `run` of whoever makes the `call` go on from its diagnostics."""
        async with self._analyst(call, run) as analyst:
            live = self._coordinator.runs.get(run.id)
            if not (live and live.blindfold.diagnosed):
                raise InputError(
                    f"run {run.id} is not waiting at its diagnostics, so it cannot be unblinded. "
                    "See `causalrff study status`."
                )
            await asyncio.shield(asyncio.to_thread(live.blindfold.lift))
            log.info("run unblinded", extra={"run": run.id, "analyst": analyst})
            return self._coordinator.status(run.id)

    async def Results(self, run: wire.RunId, call: Call) -> None:
        """Write to the `call` the findings of a finished `run`, or a blinded one's diagnostics."""
        async with self._analyst(call, run):
            findings = await asyncio.to_thread(self._store.findings, run.id)
            if counts := self._store.settled(run.id, COUNTS):
                findings = wire.Findings(feasibility=counts.encode())
            elif findings is None and (found := self._store.settled(run.id, DIAGNOSTICS)):
                findings = wire.Findings(diagnostics=found.encode())
            if findings is None:
                raise InputError(f"run {run.id} has no results. See `causalrff study status`.")
            for frame in cut(findings.SerializeToString()):
                await call.write(frame)

    @asynccontextmanager
    async def _analyst(self, call: Call, run: wire.RunId | None = None) -> AsyncIterator[str]:
        """Admit an analyst, to their own run only, and put the call's failures into words."""
        async with self._access.caller(call, "analyst") as member:
            try:
                if run is not None and self._store.analyst(run.id) != member.name:
                    raise InputError(
                        f"you have no run {quoted(run.id)}. See `causalrff study list`."
                    )
                yield member.name
            except (InputError, MalformedError) as fault:
                reason = printable(str(fault))
                await self._access.refuse(call, grpc.StatusCode.INVALID_ARGUMENT, reason)
            except RunError as error:
                await self._access.refuse(call, grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
            except OSError as error:
                log.error("cannot use the database", extra={"cause": error})
                reason = "the coordinator cannot use its disk. Tell its operator."
                await self._access.refuse(call, grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
