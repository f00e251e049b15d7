"""Count cells and vote on them, before any sum is asked for."""

from collections.abc import Sequence

import numpy as np

from causalrff.common.queries.cells import CELLS, VOTE, CellClaim, CellRequest, Clearance
from causalrff.server.pipeline.session import Session

_NO_RECEIPTS = np.zeros(0, np.int64)


def clear_cells(
    session: Session, requests: Sequence[CellRequest], whole_study: CellClaim | None = None
) -> list[Clearance]:
    """The outcome of each group's vote, in at most two rounds.

    Args:
        session: The run.
        requests: One for each group. Where no member takes part, nothing is cleared.
        whole_study: The whole study's counts of the same cells, if there are any.
    """
    asked = [each for each in requests if each.takes_part.any()]
    counts = session.totals(
        CELLS, {s: each for each in asked for s in each.members if len(each.members) > 1}
    )
    claims = [
        CellClaim(each, total.value, total.receipts, whole_study)
        if (total := counts.get(each.members))
        else CellClaim(each, None, _NO_RECEIPTS, whole_study)
        for each in requests
    ]
    voting = {
        site: each
        for each in claims
        if each.request.takes_part.any()
        for site in each.request.members
    }
    votes = {
        members: total.value.against for members, total in session.totals(VOTE, voting).items()
    }
    return [
        Clearance(
            each,
            (
                votes.get(each.request.members, np.ones(each.request.shape(session.study)[1])) != 0
            ).astype(np.int64),
        )
        for each in claims
    ]
