"""The queries of a blinded study's first step, and the one that ends that step.

Each is an ordinary query on rows without outcomes. It has a name of its own, and so its own masks,
rounds and lines in the audit log. None lends a gradient: peer groups depend on the outcome, and a
total over other sites than a later group's could be taken from that group's.
"""

from typing import Any, TypeVar, cast

from causalrff.common.queries.base import AnyQuery, OwnQuery, SummedQuery, Unasked
from causalrff.common.queries.cells import CELLS, VOTE
from causalrff.common.queries.census import CENSUS
from causalrff.common.queries.codes import CHOOSING
from causalrff.common.queries.codes.balance import CODE_BALANCE
from causalrff.common.queries.describe import DESCRIBE
from causalrff.common.queries.further.cells import OUTCOME_CELLS, OUTCOME_VOTE
from causalrff.common.queries.further.score import OUTCOME_SCORE
from causalrff.common.queries.ranks import RANKS
from causalrff.common.queries.recast import RecastQuery, RecastSummedQuery
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.profile import PROFILE
from causalrff.common.queries.scoring.score import SCORE, SITE_SCORE
from causalrff.common.queries.signature import SIGNATURE
from causalrff.common.queries.tally import TALLY
from causalrff.common.queries.tune import TUNE
from causalrff.common.records import Shapes
from causalrff.common.study.blind import blind_study
from causalrff.common.study.plan import Study

QueryT = TypeVar("QueryT", bound=AnyQuery)


class BlindQuery(RecastQuery):
    """A `query` as it is asked before unblinding."""

    def __init__(self, query: AnyQuery) -> None:
        super().__init__(query, blind_study)
        self.name = f"blind_{query.name}"
        self.sends = f"Before unblinding: as {query.name}, on rows whose outcomes are removed."
        if query in FURTHER_QUERIES:
            self.sends = f"Before unblinding: as {query.name}, for the negative controls alone."
        # These are not asked again, and so not described elsewhere.
        if query in (PROFILE, *CHOOSING):
            self.sends = query.sends

    def compute(self, rows: Rows, request: Any) -> Any:
        assert rows.study.is_blind
        return self._query.compute(rows, request)


class BlindOwnQuery(BlindQuery, OwnQuery[Any, Any]):
    """A blind query whose replies the coordinator sees."""


class BlindSummedQuery(BlindQuery, RecastSummedQuery):
    """A summed `query` as it is asked before unblinding."""

    def label(self, request: Any) -> bytes:
        # Under one mask, a site's replies with and without its outcomes could be subtracted.
        return b"blind_" + self._summed.label(request)


_ASKED = CENSUS, TALLY, RANKS, CELLS, VOTE, DESCRIBE, TUNE, SIGNATURE, PROFILE, SCORE, SITE_SCORE
FURTHER_QUERIES: tuple[AnyQuery, ...] = OUTCOME_CELLS, OUTCOME_VOTE, OUTCOME_SCORE
BLIND_QUERIES: dict[str, BlindQuery] = {
    each.name: BlindSummedQuery(each) if isinstance(each, SummedQuery) else BlindOwnQuery(each)
    for each in (*CHOOSING, *_ASKED, CODE_BALANCE, *FURTHER_QUERIES)
}
"""By the name of the ordinary query."""


def blind(query: QueryT) -> QueryT:
    """What stands for this `query` before unblinding."""
    return cast(QueryT, BLIND_QUERIES[query.name])


class UnblindQuery(OwnQuery[Unasked, Unasked]):
    name = "unblind"
    sends = (
        "Nothing. Until this is in the site's audit log, the site answers only blind queries, and "
        "afterwards it answers no new one."
    )
    max_rounds = 1
    request = Unasked
    reply = Unasked

    def reply_shapes(self, study: Study, request: Unasked) -> Shapes:
        return {}

    def compute(self, rows: Rows, request: Unasked) -> Unasked:
        return Unasked()


UNBLIND = UnblindQuery()
