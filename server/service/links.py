"""A site's live stream, apart from its I/O. Everything here runs on the event loop."""

import asyncio

import grpc

from causalrff.proto.limits import MAX_NOTE_BYTES
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pki.members import Member

PING = wire.ToSite(ping=wire.Empty()).SerializeToString()


class Link:
    def __init__(self, member: Member, instance: str) -> None:
        self.member = member
        self.site = member.name
        self.instance = instance
        self.outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self.limit = MAX_NOTE_BYTES  # the largest message that it has any reason to send
        self.heard = asyncio.Event()
        self.told: set[str] = set()  # the runs whose end it has been sent, and not acknowledged
        self.verdict: asyncio.Future[tuple[grpc.StatusCode, str]] = asyncio.Future()

    def send(self, message: bytes) -> None:
        self.outbox.put_nowait(message)

    def expect_numbers(self, count: int) -> None:
        self.limit = max(self.limit, 8 * count + MAX_NOTE_BYTES)

    def cut(self, code: grpc.StatusCode, reason: str) -> None:
        if not self.verdict.done():
            self.verdict.set_result((code, reason))

    async def is_alive(self, patience: float) -> bool:
        """A daemon answers a ping at once, even while it computes."""
        self.heard.clear()
        self.send(PING)
        try:
            async with asyncio.timeout(patience):
                await self.heard.wait()
        except TimeoutError:
            return False
        return True
