"""Messages of any size, as a stream of frames."""

from collections.abc import Iterator
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from causalrff.common.errors import MalformedError
from causalrff.common.records import expect
from causalrff.proto.limits import FRAME_BYTES
from causalrff.proto.v1 import causalrff_pb2 as wire

MessageT = TypeVar("MessageT", bound=Message)


def cut(message: bytes) -> Iterator[wire.Frame]:
    """The frames that carry a serialised `message`."""
    for start in range(0, len(message), FRAME_BYTES):
        size = 0 if start else len(message)
        yield wire.Frame(size=size, data=message[start : start + FRAME_BYTES])


class Joiner:
    """Puts frames back together. It holds only the bytes that have really come."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._missing = 0

    def add(self, frame: wire.Frame, kind: type[MessageT], limit: int) -> MessageT | None:
        """The message of this `kind`, within `limit` bytes, that `frame` completes, if any."""
        if self._missing:
            expect(frame.size == 0, "a message began inside another")
        else:
            expect(frame.size <= limit, f"a message is past the limit of {limit:,} bytes")
            self._missing = frame.size
        data = frame.data
        expect(0 < len(data) == min(self._missing, FRAME_BYTES), "a frame has the wrong length")
        self._pieces.append(data)
        self._missing -= len(data)
        if self._missing:
            return None
        whole, self._pieces = b"".join(self._pieces), []
        try:
            return kind.FromString(whole)
        except DecodeError:
            raise MalformedError("a message cannot be decoded") from None
