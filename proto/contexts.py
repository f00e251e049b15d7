"""Requests on a stream: each nested record is sent once, and afterwards named by its digest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

from causalrff.common.records import Record, expect
from causalrff.proto.arrays import pack, unpack
from causalrff.proto.limits import FRAME_BYTES, MAX_CONTEXT_BYTES, MAX_CONTEXTS, MAX_DEPTH
from causalrff.proto.v1 import causalrff_pb2 as wire

RecordT = TypeVar("RecordT", bound=Record)

# Smaller contexts travel in their request's message, since each message costs about as much as
# copying this many bytes. Larger ones go alone, so that all sites can share the same bytes.
_ALONE_BYTES = FRAME_BYTES // 16
# A context that one request used, and this many since have not, is a step of some optimiser.
_PATIENCE_REQUESTS = 8


class RoundMessages:
    """The serialised messages of the round with this `ticket`, which asks a `query` in a `run`.

    The run does without the sites at the places `absent`. Sites that need the same message share
    its bytes.
    """

    def __init__(self, run: str, ticket: int, query: str, absent: tuple[int, ...] = ()) -> None:
        self.run = run
        self._absent = absent
        self._ticket = ticket
        self._query = query
        self._requests: dict[bytes, bytes] = {}
        self._contexts: dict[bytes, bytes] = {}

    def request(self, record: Record) -> bytes:
        """The message that asks the request `record`."""
        if record.digest not in self._requests:
            request = wire.Request(ticket=self._ticket, query=self._query, absent=self._absent)
            message = wire.ToSite(run=self.run, request=request)
            _fill(message.request.record, record)
            self._requests[record.digest] = message.SerializeToString()
        return self._requests[record.digest]

    def context(self, record: Record) -> bytes:
        """The message that gives a site the `record` to hold."""
        if record.digest not in self._contexts:
            message = wire.ToSite(run=self.run)
            _fill(message.contexts.add(digest=record.digest).record, record)
            self._contexts[record.digest] = message.SerializeToString()
        return self._contexts[record.digest]


def _fill(message: wire.Record, record: Record) -> None:
    pack(record.own_arrays(), message)
    message.parts.update({name: part.digest for name, part in record.parts().items()})


@dataclass
class _Sent:
    size: int
    first: int  # the numbers of the first and the last request that used it
    last: int


class SentContexts:
    """The coordinator's note of what one site holds, for one stream and run."""

    def __init__(self) -> None:
        self._held: dict[bytes, _Sent] = {}
        self._requests = 0

    def messages(self, request: Record, source: RoundMessages) -> Iterator[bytes]:
        """The messages, from `source`, of whatever the site still needs, and of the `request`."""
        self._requests = now = self._requests + 1
        news = []
        for digest, part in request.descendants.items():
            if sent := self._held.get(digest):
                sent.last = now
            else:
                news.append(source.context(part))
                self._held[digest] = _Sent(len(news[-1]), now, now)
        # Serialised messages that are joined are one message, with the fields of all.
        small = [message for message in news if len(message) < _ALONE_BYTES]
        large = [message for message in news if len(message) >= _ALONE_BYTES]
        if news and (stale := self._drop_stale()):
            forget = wire.ToSite(run=source.run, forget=stale).SerializeToString()
            (large if large else small).insert(0, forget)
        yield from large
        yield b"".join([*small, source.request(request)])

    def _drop_stale(self) -> list[bytes]:
        """Those used once and long ago, and the longest idle until a site has room to spare."""
        held, now = self._held, self._requests
        size, stale = sum(sent.size for sent in held.values()), []
        idle = [(sent.last, digest) for digest, sent in held.items() if sent.last < now]
        for last, digest in sorted(idle):
            crowded = size > MAX_CONTEXT_BYTES // 4 or len(held) > MAX_CONTEXTS // 4
            if crowded or held[digest].first == last < now - _PATIENCE_REQUESTS:
                size -= held.pop(digest).size
                stale.append(digest)
        return stale


@dataclass
class _Held:
    message: wire.Record
    size: int
    built: dict[type[Record], tuple[Record, int]]  # as each class, with how deep it nests


class HeldContexts:
    """A site's side. A context stays one object, so its digest is computed once."""

    def __init__(self) -> None:
        self._held: dict[bytes, _Held] = {}
        self._size = 0

    def update(self, message: wire.ToSite) -> None:
        """Forget the contexts that `message` names, and hold those that it brings."""
        for digest in message.forget:
            expect(digest in self._held, "a context that was not sent is to be forgotten")
            self._size -= self._held.pop(digest).size
        for context in message.contexts:
            expect(context.digest not in self._held, "a context is sent twice")
            self._size += (size := context.ByteSize())
            within = self._size <= MAX_CONTEXT_BYTES and len(self._held) < MAX_CONTEXTS
            expect(within, "a run's contexts are past their limit")
            record = wire.Record()
            record.CopyFrom(context.record)  # or it would keep its whole message in memory
            self._held[context.digest] = _Held(record, size, {})

    def build(self, kind: type[RecordT], message: wire.Record) -> RecordT:
        """The record of this `kind` that `message` gives, with its parts from those held."""
        return self._build(kind, message, MAX_DEPTH)[0]

    def _build(self, kind: type[RecordT], message: wire.Record, room: int) -> tuple[RecordT, int]:
        expect(room > 0, "a request is nested too deeply")
        arrays = unpack(message)
        expect(not any("." in name for name in arrays), "a part is not sent as a context")
        parts, depth = {}, 1
        for name, digest in message.parts.items():
            parts[name], below = self._part(kind.part_type(name), digest, room - 1)
            depth = max(depth, below + 1)
        expect(depth <= room, "a request is nested too deeply")
        return kind.from_arrays(arrays, **parts), depth

    def _part(self, kind: type[Record], digest: bytes, room: int) -> tuple[Record, int]:
        expect(digest in self._held, "a request names a context that was not sent")
        held = self._held[digest]
        if kind not in held.built:
            record, depth = self._build(kind, held.message, room)
            expect(record.digest == digest, "a context does not match its digest")
            held.built[kind] = record, depth
        return held.built[kind]
