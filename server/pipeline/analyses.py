"""Score every sensitivity analysis in one round."""

from causalrff.common.queries.further.analyses import ANALYSES, AnalysisSums
from causalrff.common.queries.scoring.score import ScoreRequest, Scoring
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.session import Session


def score_analyses(session: Session, fitted: Fit, scoring: Scoring) -> AnalysisSums | None:
    """Those of a `session`, if its plan has any, by its `fitted` models and `scoring`."""
    if not session.study.analyses:
        return None
    requests = fitted.requests(lambda final: ScoreRequest(scoring, final))
    return session.stage(
        "analyses",
        AnalysisSums,
        lambda: session.totals(ANALYSES, requests)[session.everybody].value,
    )
