"""One connection of a daemon: sorting what comes in by run, and writing what goes out."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import grpc

from causalrff.client.site.workers import Worker, Workers
from causalrff.common.records import expect
from causalrff.common.storage.logs import log
from causalrff.common.study.limits import MAX_SITES
from causalrff.proto.contexts import HeldContexts
from causalrff.proto.frames import Joiner, cut
from causalrff.proto.limits import MAX_MESSAGE_BYTES, MAX_NOTE_BYTES, MAX_OPEN_RUNS
from causalrff.proto.plans import RUN_ID
from causalrff.proto.v1 import causalrff_pb2 as wire

ADMISSION_SECONDS = 60.0
POLL_SECONDS = 1.0  # how soon an approval, a withdrawal or a mended file is noticed

Call = grpc.aio.StreamStreamCall[wire.Frame, wire.Frame]


@dataclass
class _RunSeat:
    """One run, for as long as this stream lasts."""

    worker: Worker
    contexts: HeldContexts = field(default_factory=HeldContexts)
    keys: dict[int, wire.RunKey] = field(default_factory=dict)  # as relayed, not yet verified
    jobs: int = 0  # handed to the run's thread, and not yet done
    said: wire.Standing | None = None


class Stream:
    """The open `call` to the coordinator, whose runs the `site`'s workers answer."""

    def __init__(self, site: Workers, call: Call) -> None:
        self.admitted = False
        self._site = site
        self._call = call
        self._outbox: asyncio.Queue[wire.FromSite] = asyncio.Queue()
        self._seats: dict[str, _RunSeat] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._room_for_endings = asyncio.Semaphore(MAX_OPEN_RUNS)

    async def converse(self) -> None:
        """Until the stream ends. The event loop never computes, so pings are always answered."""
        joiner = Joiner()
        self._spawn(self._write())
        self._spawn(self._report_changes())
        try:
            # Not `wait_for`, which in Python 3.11 can swallow the cancelling that stops a daemon.
            async with asyncio.timeout(ADMISSION_SECONDS):
                frame = await self._call.read()
            while isinstance(frame, wire.Frame):
                if not self.admitted:
                    self.admitted = True
                    log.info("connected", extra={"site": self._site.name})
                if (message := joiner.add(frame, wire.ToSite, MAX_MESSAGE_BYTES)) is not None:
                    await self._hear(message)
                frame = await self._call.read()
        finally:
            for task in self._tasks:
                task.cancel()

    async def _hear(self, message: wire.ToSite) -> None:
        kind, run = message.WhichOneof("kind"), message.run
        if kind == "ping":
            if self._outbox.empty():  # anything else that is sent is as good a sign of life
                self._outbox.put_nowait(wire.FromSite(pong=wire.Empty()))
            return
        expect(re.fullmatch(RUN_ID, run), "a run's id is malformed")  # it names a folder
        if kind == "offer":
            expect(run not in self._seats, "a run is offered twice")
            seat = self._seats[run] = _RunSeat(self._site.worker(run, message.offer))
            self._work(seat, seat.worker.participation.standing, only_if_new=True)
        elif kind == "ending":
            self._seats.pop(run, None)
            await self._room_for_endings.acquire()
            self._spawn(self._end(run, message.ending))
        else:
            expect(run in self._seats, "a message is for a run that was not offered")
            self._hear_within_run(self._seats[run], message)

    def _hear_within_run(self, seat: _RunSeat, message: wire.ToSite) -> None:
        seat.contexts.update(message)
        for place, key in message.keys.items():
            expect(place < MAX_SITES and key.ByteSize() <= MAX_NOTE_BYTES, "a key is out of range")
            seat.keys[place] = copy(key)  # or it would keep its whole message in memory
        if message.HasField("request"):
            expect(seat.jobs < 4, "requests come faster than their replies")
            answer = seat.worker.participation.answer
            self._work(seat, partial(answer, message.request, seat.contexts, dict(seat.keys)))

    def _work(
        self, seat: _RunSeat, speak: Callable[[], wire.FromSite], only_if_new: bool = False
    ) -> None:
        """Have the run's thread find what to say. Answers leave in the order of these calls."""

        def say(job: asyncio.Future[wire.FromSite]) -> None:
            seat.jobs -= 1
            if job.cancelled():
                return
            message = job.result()
            if message.HasField("standing"):
                if only_if_new and message.standing == seat.said:
                    return
                seat.said = message.standing
            self._outbox.put_nowait(message)

        seat.jobs += 1
        asyncio.wrap_future(seat.worker.thread.submit(speak)).add_done_callback(say)

    async def _report_changes(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for seat in self._seats.values():
                if not seat.jobs:
                    self._work(seat, seat.worker.participation.standing, only_if_new=True)

    async def _end(self, run: str, ending: wire.Ending) -> None:
        if await self._site.end(run, ending):
            self._outbox.put_nowait(wire.FromSite(run=run, ending_received=wire.Empty()))
        self._room_for_endings.release()

    async def _write(self) -> None:
        try:
            while True:
                for frame in cut((await self._outbox.get()).SerializeToString()):
                    await self._call.write(frame)
        except (grpc.RpcError, asyncio.InvalidStateError):
            return  # the reader meets the same end, and learns its cause

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
