"""The gRPC service for sites: the reading and writing of each one's stream."""

import asyncio

import grpc
from google.protobuf.message import DecodeError

from causalrff.common.errors import MalformedError
from causalrff.common.names import quoted
from causalrff.proto.channels import INSTANCE_KEY, SITE_KEY
from causalrff.proto.frames import Joiner, cut
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.service.access import Access, Call, metadata
from causalrff.server.service.coordinator import Coordinator
from causalrff.server.service.links import Link


class SiteService:
    """Joins the streams that `access` admits to the `coordinator`."""

    def __init__(self, coordinator: Coordinator, access: Access) -> None:
        self._coordinator = coordinator
        self._access = access

    async def Connect(self, _frames: object, call: Call) -> None:
        """Hold a site's `call` until either side ends it."""
        async with self._access.caller(call, "site") as member:
            name, claims = quoted(member.name), metadata(call)
            if claims.get(SITE_KEY) != member.name.encode():
                reason = f"this certificate belongs to {name}, and speaks for no other site."
                await self._access.refuse(call, grpc.StatusCode.PERMISSION_DENIED, reason)
            link = Link(member, str(claims.get(INSTANCE_KEY)))
            if not await self._coordinator.admit(link):
                reason = f"another daemon is already connected as {name}. Stop one of the two."
                await self._access.refuse(call, grpc.StatusCode.ALREADY_EXISTS, reason)
            code, reason = await self._converse(link, call)
            if code is grpc.StatusCode.UNAVAILABLE:
                await call.abort(code, reason)
            await self._access.refuse(call, code, reason)

    async def _converse(self, link: Link, call: Call) -> tuple[grpc.StatusCode, str]:
        def closed(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                task.exception()  # a lost connection, which is no news
            link.cut(grpc.StatusCode.UNAVAILABLE, "the stream was closed")

        tasks = [asyncio.create_task(work(link, call)) for work in (self._read, self._write)]
        for task in tasks:
            task.add_done_callback(closed)
        try:
            return await link.verdict
        finally:
            self._coordinator.dismiss(link)
            for task in tasks:
                task.cancel()

    async def _read(self, link: Link, call: Call) -> None:
        joiner = Joiner()
        try:
            while (frame := await call.read()) is not grpc.aio.EOF:
                link.heard.set()
                if (message := joiner.add(frame, wire.FromSite, link.limit)) is not None:
                    await self._coordinator.hear(link, message)
                self._coordinator.metrics.received.inc(len(frame.data))
        except DecodeError:
            self._reject(link, MalformedError("a frame cannot be decoded"))
        except MalformedError as fault:
            self._reject(link, fault)

    def _reject(self, link: Link, fault: MalformedError) -> None:
        for run in self._coordinator.runs.values():
            run.federation.blame(link, fault)
        link.cut(grpc.StatusCode.INVALID_ARGUMENT, f"site {quoted(link.site)}: {fault}")

    async def _write(self, link: Link, call: Call) -> None:
        while True:
            message = await link.outbox.get()
            for frame in cut(message):
                await call.write(frame)
            self._coordinator.metrics.sent.inc(len(message))
            del message, frame  # an idle stream should not pin its last message
            link.outbox.task_done()
