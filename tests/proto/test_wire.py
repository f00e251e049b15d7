from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from causalrff.common.errors import MalformedError
from causalrff.common.records import DTYPES, Array, Record
from causalrff.proto import limits
from causalrff.proto.arrays import from_bytes, to_bytes, unpack
from causalrff.proto.contexts import HeldContexts, RoundMessages, SentContexts
from causalrff.proto.frames import Joiner, cut
from causalrff.proto.v1 import causalrff_pb2 as wire

seeded = settings(derandomize=True, deadline=None, max_examples=60)


@dataclass(frozen=True, eq=False)
class Inner(Record):
    values: Array


@dataclass(frozen=True, eq=False)
class Outer(Record):
    inner: Inner


@dataclass(frozen=True, eq=False)
class Ask(Record):
    outer: Outer
    weights: Array


@seeded
@given(hnp.arrays(st.sampled_from(DTYPES), hnp.array_shapes(min_dims=0, min_side=0)))
def test_an_array_of_any_shape_and_layout_comes_back_the_same(array):
    np.testing.assert_array_equal(from_bytes(to_bytes({"x": array.T}))["x"], array.T, strict=True)


@pytest.mark.parametrize(
    "arrays",
    [
        [wire.Array(dtype="|O", shape=[1], data=bytes(8))],
        [wire.Array(dtype="<f8", shape=[2**32 - 1] * 8, data=bytes(8))],
        [wire.Array(dtype="<f8", shape=[0] + [2**32 - 1] * 7)],
        [wire.Array(dtype="<f8", shape=[1] * 9, data=bytes(8))],
        [wire.Array(dtype="<f8", data=bytes(8))] * 2,
        [wire.Array(name=str(i), dtype="<f8", shape=[0]) for i in range(limits.MAX_ARRAYS + 1)],
    ],
)
def test_a_false_description_of_an_array_is_refused(arrays):
    with pytest.raises(MalformedError):
        unpack(wire.Record(arrays=arrays))


@pytest.mark.parametrize("size", [1, limits.FRAME_BYTES - 4, 5 * limits.FRAME_BYTES])
def test_frames_carry_a_message_of_any_size(size):
    message, joiner = wire.Findings(model=np.random.default_rng(0).bytes(size)), Joiner()
    *early, last = (joiner.add(f, wire.Findings, 2**30) for f in cut(message.SerializeToString()))
    assert early == [None] * (size // limits.FRAME_BYTES)
    assert last == message


def test_a_message_past_the_limit_is_refused_at_its_first_frame():
    with pytest.raises(MalformedError, match="limit"):
        Joiner().add(wire.Frame(size=2**40, data=bytes(limits.FRAME_BYTES)), wire.ToSite, 2**30)


def deliver(requests):
    """Each request as a site rebuilds it, with the kinds of message that carried it."""
    sent, held = SentContexts(), HeldContexts()
    for ticket, request in enumerate(requests):
        kinds = []
        for data in sent.messages(request, RoundMessages("run", ticket, "ask")):
            message = wire.ToSite.FromString(data)
            kinds.append(message.WhichOneof("kind"))
            if kinds[-1] == "context":
                held.add(message.context, len(data))
            elif kinds[-1] == "forget_contexts":
                held = HeldContexts()
        yield held.build(Ask, message.request.record), kinds


def test_a_context_is_sent_once_and_stays_one_object():
    outer = Outer(Inner(np.arange(5.0)))
    (first, kinds), (second, later) = deliver([Ask(outer, np.ones(2)), Ask(outer, np.zeros(2))])
    assert (kinds, later) == (["context", "context", "request"], ["request"])
    assert first.outer is second.outer
    assert second.digest == Ask(outer, np.zeros(2)).digest


def test_a_long_run_of_new_contexts_stays_within_the_site_s_limit():
    requests = [Ask(Outer(Inner(np.full(1, i / 2))), np.ones(1)) for i in range(400)]
    assert [found.digest for found, _ in deliver(requests)] == [r.digest for r in requests]


def test_a_context_must_match_its_digest_and_have_been_sent():
    inner, held = Inner(np.ones(2)), HeldContexts()
    request = wire.Record(parts={"inner": inner.digest})
    with pytest.raises(MalformedError, match="not sent"):
        held.build(Outer, request)
    other = wire.Record.FromString(to_bytes({"values": np.zeros(2)}))
    held.add(wire.Context(digest=inner.digest, record=other), 100)
    with pytest.raises(MalformedError, match="digest"):
        held.build(Outer, request)


def test_a_site_does_not_hold_contexts_without_end():
    held = HeldContexts()
    with pytest.raises(MalformedError, match="limit"):
        for index in range(1000):
            held.add(wire.Context(digest=index.to_bytes(4)), 10)
