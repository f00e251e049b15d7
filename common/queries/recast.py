"""A query as it is asked of another form of its study: without outcomes, or with chosen codes."""

from collections.abc import Callable
from typing import Any

from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import AnyQuery, Query, SummedQuery
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Shapes
from causalrff.common.study.plan import Study

Recast = Callable[[Study], Study]


class RecastQuery(Query[Any, Any]):
    """A `query` that sees the study as `recast` gives it."""

    def __init__(self, query: AnyQuery, recast: Recast) -> None:
        self._query, self._recast = query, recast
        self.name, self.sends, self.max_rounds = query.name, query.sends, query.max_rounds
        self.request, self.reply = query.request, query.reply

    def check_request(self, study: Study, request: Any) -> None:
        self._query.check_request(self._recast(study), request)

    def reply_shapes(self, study: Study, request: Any) -> Shapes:
        return self._query.reply_shapes(self._recast(study), request)

    def check_reply(self, study: Study, request: Any, reply: Any) -> None:
        self._query.check_reply(self._recast(study), request, reply)

    def compute(self, rows: Rows, request: Any) -> Any:
        return self._query.compute(rows, request)


class RecastSummedQuery(RecastQuery, SummedQuery[Any, Any]):
    """The same, for a summed `query` under a `recast`."""

    def __init__(self, query: SummedQuery[Any, Any], recast: Recast) -> None:
        super().__init__(query, recast)
        self._summed, self.encoding = query, query.encoding

    def members(self, study: Study, request: Any) -> Members:
        return self._summed.members(self._recast(study), request)
