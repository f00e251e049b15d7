"""The tables and warnings that a blinded study stops at."""

from datetime import datetime

from causalrff.common.results.blinding import Diagnostics
from causalrff.common.study.blind import blind_study
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.census import Census
from causalrff.server.pipeline.infer.balance import balance
from causalrff.server.pipeline.infer.data_warnings import data_warnings, treatment_shares
from causalrff.server.pipeline.infer.effects import Averages
from causalrff.server.pipeline.infer.missing import lost_outcome_warnings, missing_outcomes
from causalrff.server.pipeline.infer.overlap import overlap
from causalrff.server.pipeline.infer.patients import PatientTables, covariate_facts
from causalrff.server.pipeline.infer.result_warnings import design_warnings, gravest_first
from causalrff.server.pipeline.infer.site_baseline import site_baseline
from causalrff.server.pipeline.score import Scores


def diagnostics(
    plan: Study, made: datetime, census: Census, scores: Scores, arm: int
) -> Diagnostics:
    """A `plan`'s for one `arm` at the time `made`, from the blind `census` and `scores`."""
    study = blind_study(plan)
    tables, covariates = PatientTables(study, census, arm), covariate_facts(study, census, scores)
    found = Diagnostics(
        study=plan,
        made=made,
        sites=tables.by_site(),
        total=tables.total(),
        min_cell=census.roster.reporting_min_cell,
        exclusions=list(tables.exclusions()),
        baseline=[line for each in covariates for line in tables.baseline(each)],
        site_baseline=list(site_baseline(tables, covariates, scores)),
        missing=[line for each in covariates for line in tables.missing(each)],
        missing_outcomes=missing_outcomes(study, census, scores, arm, None),
        unrecorded=[line for each in covariates for line in tables.unrecorded(each)],
        balance=[line for each in covariates for line in balance(each, scores, arm)],
        overlap=None if study.treatment.probability else overlap(study.sites, scores, arm),
    )
    warnings = [
        *design_warnings(found, treatment_shares(covariates)),
        *lost_outcome_warnings(found),
        *data_warnings(study, scores, Averages(study, scores, overlapping=False), covariates),
    ]
    warnings = gravest_first(warnings)
    return found.model_copy(update={"warnings": warnings})
