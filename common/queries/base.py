"""What every query has: a request, the shape of its reply, and how a site computes it."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from causalrff.common.privacy.fixed_point import STANDARD, Encoding
from causalrff.common.privacy.masks import Members, all_of
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, check_finite, expect
from causalrff.common.study.plan import Study

RequestT = TypeVar("RequestT", bound=Record)
ReplyT = TypeVar("ReplyT", bound=Record)


class Query(ABC, Generic[RequestT, ReplyT]):
    """One thing that a site can be asked. A reply depends on the rows and the request alone."""

    name: str
    sends: str  # what leaves the site, in words that a data steward follows
    max_rounds: int  # the most distinct requests that one run may make
    request: type[RequestT]
    reply: type[ReplyT]

    def check_request(self, study: Study, request: RequestT) -> None:
        """Raise `MalformedError` unless this query may be asked the `request` under the `study`.

        Each `Checked` record within the request has passed its own checks by now.
        """

    @abstractmethod
    def reply_shapes(self, study: Study, request: RequestT) -> Shapes:
        """The shape of each array in the reply to `request`. It cannot depend on a site's rows."""

    @abstractmethod
    def compute(self, rows: Rows, request: RequestT) -> ReplyT:
        """Answer a checked `request` from one site's `rows`."""

    def check_reply(self, study: Study, request: RequestT, reply: ReplyT) -> None:
        """Raise `MalformedError` unless the `reply` is finite, and fits its `request`."""
        arrays = reply.arrays()
        shapes = {name: array.shape for name, array in arrays.items()}
        expect(shapes == self.reply_shapes(study, request), "an array has the wrong shape")
        check_finite(arrays)


class OwnQuery(Query[RequestT, ReplyT]):
    """The coordinator sees each site's reply."""


class SummedQuery(Query[RequestT, ReplyT]):
    """Replies leave their sites masked, so the coordinator sees only their total."""

    encoding: Encoding = STANDARD

    def members(self, study: Study, request: RequestT) -> Members:
        """The sites of the `study` whose replies to `request` are added up."""
        return all_of(len(study.sites))

    def label(self, request: RequestT) -> bytes:
        """What the masks derive from. It must fix all that any member is asked in `request`."""
        return self.name.encode() + b"\0" + request.digest

    def masked_shape(self, study: Study, request: RequestT) -> tuple[int, int]:
        """The shape of `Masked.words` in answer to `request` under the `study`."""
        return self.encoding.words, sum(map(math.prod, self.reply_shapes(study, request).values()))

    def flatten(self, reply: ReplyT) -> Array:
        """All numbers of the `reply`, in the order that `unflatten` reads."""
        arrays = reply.arrays()
        return np.concatenate([arrays[name].ravel() for name in sorted(arrays)])

    def unflatten(self, study: Study, request: RequestT, numbers: Array) -> ReplyT:
        """The reply to `request`, under the `study`, that has these flat `numbers`."""
        arrays, end = {}, 0
        for name, shape in sorted(self.reply_shapes(study, request).items()):
            start, end = end, end + math.prod(shape)
            arrays[name] = numbers[start:end].reshape(shape)
        return self.reply.from_arrays(arrays)


AnyQuery = Query[Any, Any]


@dataclass(frozen=True, eq=False)
class Unasked(Record):
    """A request, or a reply, that holds nothing."""


@dataclass(frozen=True, eq=False)
class Masked(Record):
    """What leaves a site in answer to a `SummedQuery`."""

    words: Array  # (words, numbers), int64


class Witness(Protocol):
    """A site, as it judges a request."""

    rows: Rows

    def commit(self, name: str, digest: bytes) -> None:
        """Raise `MalformedError` if this run has had anything but `digest` under this `name`."""

    def commit_for_plan(self, name: str, digest: bytes) -> None:
        """As `commit`, for the `digest` under this `name` in any run of the plan."""

    def confirm(
        self,
        query: SummedQuery[RequestT, ReplyT],
        request: RequestT,
        total: ReplyT,
        receipts: Array,
    ) -> None:
        """Raise `MalformedError` unless `receipts` prove this the true `total` for the request."""


@dataclass(frozen=True, eq=False)
class Checked(Record):
    """A request, or a part of one, that a site checks before using it, and after its own parts."""

    def check(self, site: Witness) -> None:
        """Raise `MalformedError` unless it fits the plan, and the cell rules at the `site`."""

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checked) and (type(other), other.digest) == (
            type(self),
            self.digest,
        )
