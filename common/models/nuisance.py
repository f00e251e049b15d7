"""Nuisance models: each is a named target, the rows that it learns from, and a likelihood."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalrff.common.models.propensity import pairwise_targets
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT, Cohort
from causalrff.common.study.limits import MAX_ARMS
from causalrff.common.study.outcomes import LikelihoodName
from causalrff.common.study.plan import Study

OUTCOME, PROPENSITY, RECORDED = "outcome", "propensity", "recorded"
COMPETING_EVENT, CENSORING = "competing", "censoring"
# Each other arm has its own model of the odds of that arm against the reference, which learns from
# those two arms' rows (Begg and Gray, 1984). Together they give the probability of every arm.
PROPENSITIES = (PROPENSITY, *(f"{PROPENSITY} {arm}" for arm in range(2, MAX_ARMS)))
PROPENSITY_ARM = {name: arm for arm, name in enumerate(PROPENSITIES, 1)}

# What confounding that a model leaves out may add, in standard errors. A 95% interval then still
# covers 94.3% of the time.
TOLERATED_BIAS = 0.25


@dataclass(frozen=True)
class NuisanceModel:
    """One function that the scores need. All are tuned, shared, fitted and held out alike.

    Attributes:
        name: What the scores and the results call it.
        target: Gives a cohort's (rows,) targets, with NaN for a row that it does not learn from.
        likelihood: That of the target.
        parts: 1 if it depends on covariates alone, or else a baseline and each other arm's effect.
        cause: For a hazard, how the patients that it counts leave follow-up.
    """

    name: str
    target: Callable[[Cohort], Array]
    likelihood: LikelihoodName
    parts: int
    cause: int | None = None


def nuisance_models(study: Study, outcomes_missing: bool) -> list[NuisanceModel]:
    """The models of a `study`, the outcome's first. One more is needed if `outcomes_missing`."""
    arms = len(study.arms)

    def propensity(arm: int) -> NuisanceModel:
        def given(cohort: Cohort) -> Array:
            # At a site that lacks an arm, covariates did not decide the treatment, unless by
            # deciding the site.
            varies = len(np.unique(cohort.treatment)) == arms or study.external_controls
            return np.where(varies, pairwise_targets(cohort.treatment, arm), np.nan)

        return NuisanceModel(PROPENSITIES[arm - 1], given, "bernoulli", 1)

    def recorded(cohort: Cohort) -> Array:
        return np.asarray(~np.isnan(cohort.outcome), float)

    def hazard(name: str, cause: int) -> NuisanceModel:
        def left(cohort: Cohort) -> Array:
            return np.where(np.isnan(cohort.outcome), np.nan, cohort.follow_up[1] == cause)

        return NuisanceModel(name, left, "poisson", arms, cause)

    kind = study.outcome.kind
    models = [NuisanceModel(OUTCOME, lambda c: c.outcome, kind.likelihood, arms)]
    if kind.is_timed:
        competing = [hazard(COMPETING_EVENT, COMPETING)] * bool(study.outcome.competing)
        models = [hazard(OUTCOME, EVENT), *competing, hazard(CENSORING, CENSORED)]
    if study.treatment.probability is None:
        models += map(propensity, range(1, arms))
    if outcomes_missing:
        models.append(NuisanceModel(RECORDED, recorded, "bernoulli", arms))
    return models
