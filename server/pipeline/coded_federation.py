"""The sites of a study once its codes are chosen, when their replies have more covariates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import AnyQuery, OwnQuery, Query, ReplyT, RequestT, SummedQuery
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Arrays, Shapes
from causalrff.common.study.plan import Study
from causalrff.common.study.with_codes import coded_study
from causalrff.server.pipeline.federation import Federation, Total


class _Under(Query[Any, Any]):
    """A `query` whose replies are those of this `study`, whichever the transport has."""

    def __init__(self, query: AnyQuery, study: Study) -> None:
        self._query, self._study = query, study
        self.name, self.sends, self.max_rounds = query.name, query.sends, query.max_rounds
        self.request, self.reply = query.request, query.reply

    def reply_shapes(self, study: Study, request: Any) -> Shapes:
        return self._query.reply_shapes(self._study, request)

    def check_reply(self, study: Study, request: Any, reply: Any) -> None:
        self._query.check_reply(self._study, request, reply)

    def compute(self, rows: Rows, request: Any) -> Any:
        return self._query.compute(rows, request)


class _OwnUnder(_Under, OwnQuery[Any, Any]):
    pass


class _SummedUnder(_Under, SummedQuery[Any, Any]):
    def __init__(self, query: SummedQuery[Any, Any], study: Study) -> None:
        super().__init__(query, study)
        self._summed, self.encoding = query, query.encoding

    def members(self, study: Study, request: Any) -> Members:
        return self._summed.members(self._study, request)


class CodedFederation(Federation):
    """A `federation` whose sites have been told the `chosen` codes."""

    def __init__(self, federation: Federation, chosen: Sequence[str]) -> None:
        self.study = coded_study(federation.study, chosen)
        self._federation = federation

    def each(
        self, query: OwnQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        return self._federation.each(_OwnUnder(query, self.study), requests)

    def total(
        self, query: SummedQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[Members, Total[ReplyT]]:
        return self._federation.total(_SummedUnder(query, self.study), requests)

    def stage(self, name: str, run: Callable[[], Arrays]) -> Arrays:
        return self._federation.stage(name, run)
