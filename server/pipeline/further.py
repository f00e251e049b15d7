"""Score every further outcome at once: count its cells, vote, and add up its scores."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.queries.further.cells import (
    OBJECTIONS,
    OUTCOME_CELLS,
    OUTCOME_VOTE,
    ClearedOutcomes,
    OutcomeClaim,
)
from causalrff.common.queries.further.score import OUTCOME_SCORE, FurtherSums
from causalrff.common.queries.scoring.score import ScoreRequest, Scoring
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.session import Session


@dataclass(frozen=True, eq=False)
class FurtherScores(Record):
    flags: Array  # as in `ClearedOutcomes`
    totals: FurtherSums


def score_further(session: Session, fitted: Fit, scoring: Scoring) -> FurtherScores | None:
    """Those of a `session`, if it has further outcomes, by its `fitted` models and `scoring`."""
    if not session.study.further:
        return None
    return session.stage("outcomes", FurtherScores, lambda: _ask(session, fitted, scoring))


def _ask(session: Session, fitted: Fit, scoring: Scoring) -> FurtherScores:
    everybody = session.everybody
    requests = fitted.requests(lambda final: ScoreRequest(scoring, final))
    total, receipts = None, np.zeros(0, np.int64)
    if len(everybody) > 1:
        counts = session.totals(OUTCOME_CELLS, requests)[everybody]
        total, receipts = counts.value, counts.receipts
    claims = {site: OutcomeClaim(each, total, receipts) for site, each in requests.items()}
    votes = session.totals(OUTCOME_VOTE, claims)[everybody].value.against
    flags = (votes != 0).astype(np.int64).reshape(-1, len(OBJECTIONS))
    cleared = {site: ClearedOutcomes(claim, flags) for site, claim in claims.items()}
    return FurtherScores(flags, session.totals(OUTCOME_SCORE, cleared)[everybody].value)
