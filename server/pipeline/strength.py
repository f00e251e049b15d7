"""Ask how strongly each of the plan's benchmark covariates confounds."""

from causalrff.common.queries.scoring.score import ScoreRequest, Scoring
from causalrff.common.queries.scoring.strength import STRENGTH, StrengthSums
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.session import Session


def measure_strength(session: Session, fitted: Fit, scoring: Scoring) -> StrengthSums | None:
    """That of a `session`'s benchmarks, if it has any, by its `fitted` models and `scoring`."""
    if not session.study.benchmarks:
        return None
    requests = fitted.requests(lambda final: ScoreRequest(scoring, final))
    return session.stage(
        "strength",
        StrengthSums,
        lambda: session.totals(STRENGTH, requests)[session.everybody].value,
    )
