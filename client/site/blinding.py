"""What a site enforces of a blinded study: no outcome is used until it has logged `unblind`."""

from dataclasses import dataclass

from causalrff.client.site.filters import Books, CellRules, Inner, Refusal
from causalrff.common.queries.base import AnyQuery, ReplyT, RequestT, SummedQuery
from causalrff.common.queries.blind import UNBLIND, BlindQuery, blind
from causalrff.common.queries.codes.choice import CHOICE
from causalrff.common.queries.feasibility import FEASIBILITY
from causalrff.common.queries.ranks import COVARIATE_SCALES
from causalrff.common.queries.scoring.score import SCORE
from causalrff.common.records import Array, Record
from causalrff.proto.v1 import causalrff_pb2 as wire


@dataclass(frozen=True)
class BlindFirst:
    """The diagnostics come first, then `unblind`, and only then anything that has an outcome."""

    books: Books

    def __call__(self, query: AnyQuery, request: Record, inner: Inner) -> Record:
        if query is UNBLIND:
            in_turn = self.books.rounds(blind(SCORE)) > 0
        else:
            in_turn = isinstance(query, BlindQuery) != bool(self.books.rounds(UNBLIND))
        # A coordinator that has lost its journal asks everything again.
        if not (in_turn or query is FEASIBILITY or self.books.earlier_reply(query, request)):
            raise Refusal(wire.BAD_REQUEST, f"{query.name} is out of turn in a blinded study")
        return inner()


class BlindCellRules(CellRules):
    """The same rules, for a step that has a roster and features of its own."""

    def commit(self, name: str, digest: bytes) -> None:
        """See `Witness.commit`."""
        super().commit(name if name in (COVARIATE_SCALES, CHOICE) else f"blind {name}", digest)

    def confirm(
        self, query: SummedQuery[RequestT, ReplyT], request: RequestT, total: ReplyT, proof: Array
    ) -> None:
        """See `Witness.confirm`."""
        super().confirm(blind(query), request, total, proof)
