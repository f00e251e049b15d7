"""The effect in each sensitivity analysis, and how many sites refused it."""

from causalrff.common.names import listed
from causalrff.common.queries.further.analyses import AnalysisSums
from causalrff.common.results import Caution, Results
from causalrff.common.results.estimates import NO_PATIENTS, Estimate
from causalrff.common.results.further import AnalysisEffect, OutcomeEffect
from causalrff.server.pipeline.infer.further import outcome_effect
from causalrff.server.pipeline.infer.result_warnings import gravest_first
from causalrff.server.pipeline.score import Scores

_REFUSED = "refused: it would set a few patients apart"


def with_analyses(
    results: Results, scores: Scores, totals: AnalysisSums | None, arm: int
) -> Results:
    """An `arm`'s `results` from these `scores`, with the analyses that have these `totals`."""
    if totals is None:
        return results
    study, found = results.study, []
    refusals = map(round, totals.refused.tolist())
    for analysis, sums, refused in zip(study.analyses, totals.analyses, refusals, strict=True):
        note = _REFUSED if refused else NO_PATIENTS
        effect = OutcomeEffect(name=analysis.name, effect=Estimate(note=note))
        if sums.sites > 0.5:
            effect = outcome_effect(scores, analysis.name, study.outcome, sums, arm)
        found.append(AnalysisEffect(**vars(effect), refused=refused))
    warnings = list(results.warnings)
    if names := [each.name for each in found if each.refused]:
        message = (
            f"Some sites refused {listed(names)}, and any estimate is of the others alone. A site "
            "does so if its sum could set a few patients apart, as when they are few in an arm, or "
            "differ by a few from those of another analysis."
        )
        warnings.append(Caution(code="analysis_refused", message=message))
    warnings = gravest_first(warnings)
    return results.model_copy(update={"analyses": found, "warnings": warnings})
