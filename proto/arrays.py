"""Named arrays, to and from messages."""

import math
from collections.abc import Mapping

import numpy as np

from causalrff.common.errors import MalformedError
from causalrff.common.records import DTYPES, Array, Arrays, expect
from causalrff.proto.limits import MAX_ARRAYS, MAX_AXES
from causalrff.proto.v1 import causalrff_pb2 as wire

_DTYPES = {dtype.str: dtype for dtype in DTYPES}


def pack(arrays: Mapping[str, Array], into: wire.Record) -> wire.Record:
    """Put `arrays` `into` a message where it stands, since protobuf copies one passed on."""
    into.SetInParent()
    for name, array in arrays.items():
        into.arrays.add(name=name, dtype=array.dtype.str, shape=array.shape, data=array.tobytes())
    return into


def unpack(record: wire.Record) -> Arrays:
    """The arrays of an untrusted `record`.

    No shape is believed beyond the bytes that came with it.
    """
    expect(len(record.arrays) <= MAX_ARRAYS, "a record has too many arrays")
    return _arrays(record)


def _arrays(record: wire.Record) -> Arrays:
    arrays = {}
    for array in record.arrays:
        expect(array.name not in arrays, "an array is there twice")
        expect(array.dtype in _DTYPES, "an array has an unsupported number type")
        expect(len(array.shape) <= MAX_AXES, "an array has too many axes")
        dtype, shape, data = _DTYPES[array.dtype], tuple(array.shape), array.data
        expect(math.prod(shape) * dtype.itemsize == len(data), "an array does not fill its shape")
        try:
            arrays[array.name] = np.frombuffer(data, dtype).reshape(shape).copy()
        except ValueError:  # no elements, yet axes too long to index
            raise MalformedError("an array has an impossible shape") from None
    return arrays


def to_bytes(arrays: Mapping[str, Array]) -> bytes:
    """`arrays` as a serialised record."""
    return pack(arrays, wire.Record()).SerializeToString()


def from_bytes(data: bytes) -> Arrays:
    """The arrays in `data`, as `to_bytes` gave it."""
    return _arrays(wire.Record.FromString(data))
