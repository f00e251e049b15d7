"""Records: named arrays, the only thing that is sent, journalled or stored in a model."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cache, cached_property
from itertools import count, takewhile
from typing import Any, Literal, Self, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from causalrff.common.errors import MalformedError

Array = NDArray[Any]
Arrays = dict[str, Array]
Shapes = dict[str, tuple[int, ...]]

DTYPES = (np.dtype("<f8"), np.dtype("<f4"), np.dtype("<i8"))


@dataclass(frozen=True, eq=False)
class Record:
    """Each field is an array of one of `DTYPES`, a record, an optional record or a tuple of them.

    A record inside a request is *context*: it is the same for many sites or rounds, so a transport
    may send it once, and a site may cache what it derives from it, by its digest.
    """

    def __post_init__(self) -> None:
        # Sums round differently with memory layout, and the wire keeps only this one.
        for name, array in self.own_arrays().items():
            object.__setattr__(self, name, np.asarray(array, order="C"))

    def own_arrays(self) -> Arrays:
        """The fields that are arrays."""
        return {name: getattr(self, name) for name in _array_names(type(self))}

    def parts(self) -> dict[str, "Record"]:
        """The records within this one. Those of a tuple are named `field#0`, `field#1`, ..."""
        found: dict[str, Record] = {}
        for name in _nested_types(type(self)):
            if isinstance(part := getattr(self, name), tuple):
                found |= {f"{name}#{index}": each for index, each in enumerate(part)}
            elif part is not None:
                found[name] = part
        return found

    @cached_property
    def descendants(self) -> dict[bytes, "Record"]:
        """Every record within this one, at any depth, by digest. Each follows its own parts."""
        found: dict[bytes, Record] = {}
        for part in self.parts().values():
            found |= part.descendants
            found[part.digest] = part
        return found

    def arrays(self) -> Arrays:
        """Every array, those of nested records under dotted names."""
        flat = self.own_arrays()
        for name, part in self.parts().items():
            flat |= {f"{name}.{key}": array for key, array in part.arrays().items()}
        return flat

    @cached_property
    def digest(self) -> bytes:
        """SHA-256 of the names, types, shapes and contents."""
        hasher = hashlib.sha256()
        for name, array in self.own_arrays().items():
            hasher.update(f"{name}:{array.dtype.str}:{array.shape}".encode())
            hasher.update(array.data)
        for name, part in self.parts().items():
            hasher.update(name.encode() + part.digest)
        return hasher.digest()

    @classmethod
    def part_type(cls, name: str) -> type["Record"]:
        """The class of the part with this `name`, as `parts` gives it."""
        field = name.partition("#")[0]
        expect(field in _nested_types(cls), f"{cls.__name__} has an unknown part")
        return _nested_types(cls)[field][0]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], **parts: "Record") -> Self:
        """Rebuild from untrusted `arrays()`, and from any `parts` that are already at hand."""
        values: dict[str, Any] = {name: a for name, a in arrays.items() if "." not in name}
        nested = _nested_types(cls)
        if set(values) != set(_array_names(cls)):
            raise MalformedError(f"{cls.__name__} has missing or unknown arrays")
        check_finite(values)
        inner: dict[str, Arrays] = {}
        for name in arrays.keys() - values.keys():
            part, _, key = name.partition(".")
            inner.setdefault(part, {})[key] = arrays[name]
        unused = {name: cls.part_type(name).from_arrays(own) for name, own in inner.items()} | parts
        for name, (kind, form) in nested.items():
            if form == "tuple":
                names = takewhile(unused.__contains__, (f"{name}#{index}" for index in count()))
                values[name] = tuple(unused.pop(each) for each in names)
            elif name in unused or form == "optional":
                values[name] = unused.pop(name, None)
            else:
                values[name] = kind.from_arrays({})
        expect(not unused, f"{cls.__name__} has an unknown part")
        return cls(**values)


RecordT = TypeVar("RecordT", bound=Record)

_Nested = dict[str, tuple[type[Record], Literal["one", "optional", "tuple"]]]


def _read_hints(cls: type) -> _Nested:
    """For each field that holds records: their class, and how many it holds."""
    return {
        name: (
            kind,
            "one" if kind is hint else "tuple" if get_origin(hint) is tuple else "optional",
        )
        for name, hint in get_type_hints(cls).items()
        for kind in (hint, *get_args(hint))
        if isinstance(kind, type) and issubclass(kind, Record)
    }


_nested_types: Callable[[type], _Nested] = cache(_read_hints)
_array_names: Callable[[type], list[str]] = cache(
    lambda cls: [each.name for each in fields(cls) if each.name not in _nested_types(cls)]
)


def pack(record: Record) -> Arrays:
    """The arrays of a `record`, with each distinct part once, however often it is nested."""
    places: dict[tuple[type, bytes], int] = {}
    packed: Arrays = {}

    def visit(each: Record) -> int:
        if (key := (type(each), each.digest)) not in places:
            place = places[key] = len(places)
            packed.update({f"{place}/{name}": array for name, array in each.own_arrays().items()})
            for name, part in each.parts().items():
                packed[f"{place}>{name}"] = np.array(visit(part))
        return places[key]

    visit(record)
    return packed


def unpack(kind: type[RecordT], packed: Arrays) -> RecordT:
    """The record of this `kind` that `pack` turned into the `packed` arrays."""
    fields_of: dict[int, list[tuple[str, str, Array]]] = {}
    for key, array in packed.items():
        place, mark, name = re.split("([/>])", key, maxsplit=1)
        fields_of.setdefault(int(place), []).append((mark, name, array))

    built: dict[int, Any] = {}

    def build(cls: type[Record], place: int) -> Any:
        if place in built:
            return built[place]
        found = fields_of.get(place, [])
        parts = {
            name: build(cls.part_type(name), int(at)) for mark, name, at in found if mark == ">"
        }
        own = {name: array for mark, name, array in found if mark == "/"}
        return built.setdefault(place, cls.from_arrays(own, **parts))

    record: RecordT = build(kind, 0)
    return record


def check_finite(arrays: Mapping[str, Array]) -> None:
    """Raise `MalformedError` unless all of `arrays` are finite, and of a type in `DTYPES`."""
    for name, array in arrays.items():
        if array.dtype not in DTYPES:
            raise MalformedError(f"{name} has an unsupported number type")
        if not np.isfinite(array).all():
            raise MalformedError(f"{name} is not finite")


def nested_shapes(**fields: Shapes | tuple[int, ...]) -> Shapes:
    """The shapes of a record's arrays, from those of its `fields` that are arrays or records."""
    found: Shapes = {}
    for name, each in fields.items():
        within = {"": each} if isinstance(each, tuple) else {f".{k}": v for k, v in each.items()}
        found |= {name + key: shape for key, shape in within.items()}
    return found


def zeros(kind: type[RecordT], shapes: Shapes) -> RecordT:
    """A record of this `kind`, whose arrays have these `shapes` and hold only zeros."""
    return kind.from_arrays({name: np.zeros(shape) for name, shape in shapes.items()})


def expect(condition: object, fault: str) -> None:
    """Raise `MalformedError` with the words `fault`, unless `condition` holds."""
    if not condition:
        raise MalformedError(fault)


def expect_shape(name: str, array: Array, *sizes: int | range) -> None:
    """Each axis of the `array` called `name` has the size, or is in the range, in `sizes`."""
    fits = array.ndim == len(sizes) and all(
        found in size if isinstance(size, range) else found == size
        for found, size in zip(array.shape, sizes, strict=True)
    )
    expect(fits, f"{name} has the wrong shape")


def expect_whole(name: str, array: Array, low: int, high: int, *sizes: int | range) -> None:
    """The `array` called `name` has these `sizes`, and integers from `low` to `high`."""
    expect_shape(name, array, *sizes)
    within = array.dtype.kind == "i" and (
        not array.size or low <= array.min() <= array.max() <= high
    )
    expect(within, f"{name} is out of range")


def triangle(matrix: Array) -> Array:
    """The lower triangle of the last two axes of a symmetric `matrix`, row by row."""
    return matrix[..., np.tri(matrix.shape[-1], dtype=bool)]


def symmetric(entries: Array) -> Array:
    """The matrix whose `triangle` has these `entries`."""
    size = math.isqrt(2 * entries.shape[-1])
    matrix, lower = (
        np.empty((*entries.shape[:-1], size, size), entries.dtype),
        np.tri(size, dtype=bool),
    )
    matrix[..., lower] = matrix.swapaxes(-1, -2)[..., lower] = entries
    return matrix


def triangle_size(size: int) -> int:
    """How many entries the `triangle` of a matrix of this `size` has."""
    return size * (size + 1) // 2
