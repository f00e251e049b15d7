from dataclasses import dataclass

import numpy as np
import pytest

from causalrff.common.errors import MalformedError
from causalrff.common.records import Array, Record
from causalrff.proto import contexts, limits
from causalrff.proto.arrays import pack
from causalrff.proto.contexts import HeldContexts, RoundMessages, SentContexts
from causalrff.proto.v1 import causalrff_pb2 as wire


@dataclass(frozen=True, eq=False)
class Node(Record):
    values: Array
    below: "tuple[Node, ...]" = ()


def node(value, *below, size=1):
    return Node(np.full(size, float(value)), below)


class Line:
    """Both ends of one stream."""

    def __init__(self):
        self.sent, self.held = SentContexts(), HeldContexts()
        self.messages = self.bytes = 0

    def deliver(self, request):
        for data in self.sent.messages(request, RoundMessages("run", 1, "ask")):
            self.held.update(message := wire.ToSite.FromString(data))
            self.messages, self.bytes = self.messages + 1, self.bytes + len(data)
        found = self.held.build(Node, message.request.record)
        assert found.digest == request.digest
        return found


def test_a_context_is_sent_once_and_stays_one_object():
    line, shared = Line(), node(1, node(2, size=10**5), node(3))
    first, second = (line.deliver(node(step, shared)) for step in (0, 1))
    assert first.below[0] is second.below[0]
    assert 8 * 10**5 < line.bytes < 8 * 10**5 + 1000


def test_small_new_parts_cost_no_message_of_their_own():
    line = Line()
    line.deliver(node(0, *(node(part, node(-part)) for part in range(50))))
    assert line.messages == 1


def test_parts_that_are_new_each_round_neither_pile_up_nor_push_out_a_large_one():
    line, large = Line(), node(-1, size=10**6)
    for step in range(600):
        in_use = step < 2 or step > 590  # it is idle for most of the run
        line.deliver(node(0, node(step, node(step + 0.5)), *[large] * in_use))
    assert line.bytes < 1.1 * large.values.nbytes
    assert len(line.held._held) < 30


def test_a_long_run_of_large_contexts_stays_within_the_site_s_limit(monkeypatch):
    monkeypatch.setattr(contexts, "MAX_CONTEXT_BYTES", 10**6)
    line = Line()
    for step in range(100):
        line.deliver(node(0, node(step // 2 % 30, size=10**4)))


def test_a_context_must_match_its_digest_and_have_been_sent():
    inner, held = node(1), HeldContexts()
    request = pack(inner.arrays(), wire.Record(parts={"below#0": inner.digest}))
    with pytest.raises(MalformedError, match="not sent"):
        held.build(Node, request)
    other = wire.Context(digest=inner.digest, record=pack(node(2).arrays(), wire.Record()))
    held.update(wire.ToSite(contexts=[other]))
    with pytest.raises(MalformedError, match="digest"):
        held.build(Node, request)


@pytest.mark.parametrize("at_once", [True, False])
def test_nesting_is_bounded_however_it_is_built_up(at_once):
    line, request = Line(), node(0)
    for depth in range(1, limits.MAX_DEPTH):
        request = node(depth, request)
        if not at_once:
            line.deliver(request)
    with pytest.raises(MalformedError, match="too deeply"):
        line.deliver(node(0, request))
    line.deliver(request)


def test_a_context_cannot_hold_itself_nor_nest_by_its_arrays_names():
    held, loop = HeldContexts(), pack(node(1).arrays(), wire.Record(parts={"below#0": b"me"}))
    held.update(wire.ToSite(contexts=[wire.Context(digest=b"me", record=loop)]))
    with pytest.raises(MalformedError, match="too deeply"):
        held.build(Node, loop)
    with pytest.raises(MalformedError, match="not sent as a context"):
        held.build(Node, pack(node(1, node(2)).arrays(), wire.Record()))


def test_a_site_does_not_hold_contexts_without_end():
    many = [wire.Context(digest=index.to_bytes(4)) for index in range(limits.MAX_CONTEXTS + 1)]
    with pytest.raises(MalformedError, match="limit"):
        HeldContexts().update(wire.ToSite(contexts=many))
