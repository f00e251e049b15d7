import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from causalrff.common.errors import MalformedError
from causalrff.common.records import DTYPES
from causalrff.proto import limits
from causalrff.proto.arrays import from_bytes, to_bytes, unpack
from causalrff.proto.frames import Joiner, cut
from causalrff.proto.v1 import causalrff_pb2 as wire

seeded = settings(derandomize=True, deadline=None, max_examples=60)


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
