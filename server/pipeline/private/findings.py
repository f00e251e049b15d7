"""From a private run's stages to its results."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import stdtrit

from causalrff.common.queries.private.scores import subgroup_levels
from causalrff.common.records import Array
from causalrff.common.results import LatentFacts, PrivacySpent, Results
from causalrff.common.results.diagnostics import ARM_NAMES, BetweenSites, Patients
from causalrff.common.results.estimates import ONE_ARM, Arm, Contrasts, Effects, Estimate, Subgroup
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.infer.contrasts import Uncertain, unavailable
from causalrff.server.pipeline.infer.heterogeneity import between_sites
from causalrff.server.pipeline.infer.manifest import manifest
from causalrff.server.pipeline.infer.result_warnings import result_warnings
from causalrff.server.pipeline.infer.sensitivity import e_value
from causalrff.server.pipeline.infer.sharing import transfer
from causalrff.server.pipeline.private import notes
from causalrff.server.pipeline.private.averages import DROWNED, Average
from causalrff.server.pipeline.private.census import NoisyCensus
from causalrff.server.pipeline.private.fit import PrivateFit
from causalrff.server.pipeline.private.latent import LatentFit
from causalrff.server.pipeline.private.scoring import PrivateScores
from causalrff.server.pipeline.session import Session


def findings(
    session: Session,
    census: NoisyCensus,
    fit: PrivateFit,
    scores: PrivateScores,
    latent: LatentFit | None,
) -> Results:
    study, sites = session.study, session.sites
    assert study.privacy
    over = partial(Average, study, census, fit, scores)
    everywhere = np.arange(len(sites))
    effects, contrasts = _compare(study, census, over, everywhere)
    by_site = [_compare(study, census, over, everywhere[[at]]) for at in everywhere]
    if latent:
        every = [effects, *(each for each, _ in by_site)]
        for each, columns in zip(every, [latent.average, *latent.effects], strict=True):
            each["causalrff"] = _latent_estimate(latent, columns, each["doubly_robust"])
    crude, adjusted = contrasts["crude"], contrasts[study.estimand]
    overall, total = over(everywhere[census.two_armed]), _patients(census.counts.sum(axis=0))
    between = _between([each["doubly_robust"] for each, _ in by_site])
    sampling, noise = _parts_of_error(overall, latent)
    results = Results(
        study=study,
        sites=dict(zip(sites, map(_patients, census.counts), strict=True)),
        total=total,
        primary="causalrff" if latent else "doubly_robust",
        effects=effects,
        site_effects={site: each for site, (each, _) in zip(sites, by_site, strict=True)},
        transfer=transfer(sites, 0 * everywhere, fit.factor[None], 0.0),
        rounds=session.rounds,
        privacy=PrivacySpent(
            epsilon=study.privacy.epsilon,
            delta=study.privacy.delta,
            split=notes.split(study),
            noise_std_error=noise,
            sampling_std_error=sampling,
            count_noise=math.sqrt(2) * float(census.count_noise),
        ),
        manifest=manifest(session),
        arms={
            arm: Arm(
                rows=getattr(total, arm),
                crude=getattr(crude, arm),
                doubly_robust=getattr(adjusted, arm),
            )
            for arm in ARM_NAMES
        },
        ratios={
            ratio: {"crude": getattr(crude, ratio), "doubly_robust": getattr(adjusted, ratio)}
            for ratio in ("risk_ratio", "odds_ratio")
        }
        if study.outcome.kind.is_risk
        else None,
        contrasts=contrasts,
        site_contrasts={site: each for site, (_, each) in zip(sites, by_site, strict=True)},
        subgroups=_subgroups(study, overall.subgroups()),
        between_sites=between if between.sites > 1 else None,
        e_value=e_value(adjusted, float(census.scaling.outcome_sd)),
        latent=LatentFacts(dimension=int(latent.dimension)) if latent else None,
        absent=notes.ABSENT,
    )
    warnings = [*notes.warnings(results, census, overall, latent), *result_warnings(results, {})]
    return results.model_copy(update={"warnings": warnings})


def _compare(
    study: Study,
    census: NoisyCensus,
    over: Callable[[Array], Average],
    sites: Array,
) -> tuple[Effects, Contrasts]:
    """Sites with one arm count in the crude and the model's averages, but in no other."""
    everybody, used = over(sites), sites[census.two_armed[sites]]
    adjusted = unavailable(ONE_ARM, study.outcome.kind, everybody.rows)
    if len(used):
        adjusted = over(used).doubly_robust()
    crude, model = everybody.crude(), everybody.model_effect()
    effects = {"crude": crude.difference, "causalrff": model, "doubly_robust": adjusted.difference}
    return effects, {"crude": crude, study.estimand: adjusted}


def _between(effects: list[Estimate]) -> BetweenSites:
    """Their errors are mostly the noise's, whose variance is known."""
    return between_sites(
        [
            Uncertain(e.estimate, e.std_error, math.inf)
            for e in effects
            if e.estimate is not None and e.std_error
        ]
    )


def _parts_of_error(overall: Average, latent: LatentFit | None) -> list[float | None]:
    """The primary estimate's standard errors from sampling alone, and from the noise alone."""
    if latent and latent.is_supported:
        sampling, both = float(latent.sampling_error), latent.average[1:].var(ddof=1)
        return [sampling, math.sqrt(max(both - sampling**2, 0))]
    if latent or not overall.is_visible:
        return [None, None]
    return [c[1, 1] ** 0.5 for c in (overall.sampling_covariance(), overall.noise_covariance())]


def _latent_estimate(latent: LatentFit, columns: Array, adjusted: Estimate) -> Estimate:
    """The redraws' spread is about the fit, not their own mean, so that it holds their bias."""
    if adjusted.note in (ONE_ARM, DROWNED):
        return adjusted
    rows = adjusted.rows
    if not latent.is_supported:
        return Estimate(rows=rows, note="the proxies agree too little")
    effect, error = columns[0], math.sqrt(np.mean((columns[1:] - columns[0]) ** 2))
    margin = error * stdtrit(len(columns) - 1, 0.975)
    low, high = effect - margin, effect + margin
    return Estimate(estimate=effect, std_error=error, ci_low=low, ci_high=high, rows=rows)


def _patients(counts: Array) -> Patients:
    """A noisy count can be negative. The arms give way, so that the size is the estimates' own."""
    rows = max(round(float(counts.sum())), 0)
    treated = min(max(round(float(counts[1])), 0), rows)
    return Patients(rows=rows, treated=treated, control=rows - treated)


def _subgroups(study: Study, effects: list[Estimate]) -> list[Subgroup]:
    found = dict(zip(subgroup_levels(study), effects, strict=True))
    return [
        Subgroup(
            covariate=name,
            level=study.covariates[name].level_names[level],
            rows=effect.rows,
            effects={"doubly_robust": effect},
            interaction_p=_between([e for (of, _), e in found.items() if of == name]).p_value,
        )
        for (name, level), effect in found.items()
    ]
