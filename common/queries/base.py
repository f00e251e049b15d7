"""What every operation of a site has."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from causalrff.common.queries.rows import Rows
from causalrff.common.records import Record, Shapes, check_finite, expect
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

    @abstractmethod
    def check_request(self, study: Study, request: RequestT) -> None:
        """Raise `MalformedError` unless the request has shapes that the plan allows."""

    @abstractmethod
    def reply_shapes(self, study: Study, request: RequestT) -> Shapes:
        """The shape of each of the reply's arrays. It cannot depend on a site's rows."""

    @abstractmethod
    def compute(self, rows: Rows, request: RequestT) -> ReplyT:
        """Answer a checked request."""

    def check_reply(self, study: Study, request: RequestT, reply: ReplyT) -> None:
        """Raise `MalformedError` unless the reply is finite and fits its request."""
        arrays = reply.arrays()
        shapes = {name: array.shape for name, array in arrays.items()}
        expect(shapes == self.reply_shapes(study, request), "an array has the wrong shape")
        check_finite(arrays)
