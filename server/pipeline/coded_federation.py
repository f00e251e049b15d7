"""The sites of a study once its codes are chosen, when their replies have more covariates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import OwnQuery, ReplyT, RequestT, SummedQuery
from causalrff.common.queries.recast import RecastQuery, RecastSummedQuery
from causalrff.common.records import Arrays
from causalrff.common.study.with_codes import coded_study
from causalrff.server.pipeline.federation import Federation, Total


class _RecastOwnQuery(RecastQuery, OwnQuery[Any, Any]):
    pass


class CodedFederation(Federation):
    """A `federation` whose sites have been told the `chosen` codes."""

    def __init__(self, federation: Federation, chosen: Sequence[str]) -> None:
        self.study = coded_study(federation.study, chosen)
        self._federation = federation

    def each(
        self, query: OwnQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[str, ReplyT]:
        return self._federation.each(_RecastOwnQuery(query, lambda _: self.study), requests)

    def total(
        self, query: SummedQuery[RequestT, ReplyT], requests: Mapping[str, RequestT]
    ) -> dict[Members, Total[ReplyT]]:
        return self._federation.total(RecastSummedQuery(query, lambda _: self.study), requests)

    def stage(self, name: str, run: Callable[[], Arrays]) -> Arrays:
        return self._federation.stage(name, run)
