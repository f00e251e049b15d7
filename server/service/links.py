"""A site's live stream, apart from its I/O. Everything here runs on the event loop."""

import asyncio

import grpc

from causalrff.proto.limits import MAX_NOTE_BYTES
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pki.members import Member

PING = wire.ToSite(ping=wire.Empty()).SerializeToString()


class Link:
    """The stream of a `member`, from the running daemon that calls itself `instance`."""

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
        """Queue a serialised `message`."""
        self.outbox.put_nowait(message)

    def expect_numbers(self, count: int) -> None:
        """Allow the site a reply of this `count` of numbers."""
        self.limit = max(self.limit, 8 * count + MAX_NOTE_BYTES)

    def cut(self, code: grpc.StatusCode, reason: str) -> None:
        """End the stream with this `code` and `reason`, unless it is ending already."""
        if not self.verdict.done():
            self.verdict.set_result((code, reason))

    async def is_alive(self, patience: float) -> bool:
        """Whether a ping is answered within `patience` seconds. A computing daemon answers too."""
        self.heard.clear()
        self.send(PING)
        try:
            async with asyncio.timeout(patience):
                await self.heard.wait()
        except TimeoutError:
            return False
        return True
