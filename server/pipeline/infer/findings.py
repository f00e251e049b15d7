"""Gather every table of the results, and finish the model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from causalrff.common.estimands.scores import primary_place
from causalrff.common.models.latent.stored import LatentModel
from causalrff.common.models.survival import SurvivalModel
from causalrff.common.queries.scoring.averages import COMPARED
from causalrff.common.results import Absence, Manifest, Results, TransferFactors
from causalrff.common.results.diagnostics import (
    ARM_NAMES,
    BetweenSites,
    Heterogeneity,
    Patients,
)
from causalrff.common.results.estimates import WITHHELD, Arm, Effects, Estimate
from causalrff.common.results.model import Fitted, Model, Unseen
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.census import Census
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.infer.balance import balance
from causalrff.server.pipeline.infer.data_warnings import data_warnings, treatment_shares, varies
from causalrff.server.pipeline.infer.effects import Averages, Comparison
from causalrff.server.pipeline.infer.external import external_controls
from causalrff.server.pipeline.infer.heterogeneity import between_sites, held_out_slope
from causalrff.server.pipeline.infer.latent import (
    latent_convergence,
    latent_facts,
    latent_warnings,
    with_latent_effect,
)
from causalrff.server.pipeline.infer.manifest import convergence
from causalrff.server.pipeline.infer.missing import (
    missing_confounders,
    missing_outcomes,
    missing_warnings,
)
from causalrff.server.pipeline.infer.modifiers import modifiers
from causalrff.server.pipeline.infer.new_site import new_site_sd
from causalrff.server.pipeline.infer.overlap import arms_overlap, overlap
from causalrff.server.pipeline.infer.patients import PatientTables, covariate_facts
from causalrff.server.pipeline.infer.result_warnings import (
    gravest_first,
    outcome_revealed,
    result_warnings,
)
from causalrff.server.pipeline.infer.sensitivity import e_value
from causalrff.server.pipeline.infer.sharing import model_terms, transfer
from causalrff.server.pipeline.infer.site_baseline import site_baseline
from causalrff.server.pipeline.infer.survival import SurvivalTables, survival_warnings
from causalrff.server.pipeline.latent import HiddenBias
from causalrff.server.pipeline.noisy.fit import NoisyModels
from causalrff.server.pipeline.peers import Peers
from causalrff.server.pipeline.score import Scores
from causalrff.server.pipeline.tune import Tuning


def final_model(
    study: Study,
    census: Census,
    fitted: Fit | NoisyModels,
    scores: Scores,
    latent: HiddenBias | None,
) -> Model:
    """The `study`'s `fitted` outcome model, given its `census`, `scores` and any `latent` bias."""
    totals, design_effect = scores.totals, 1.0
    others, independent = range(1, len(study.arms)), np.diag(totals.unclustered.solve()[1])[1:]
    if np.all(independent > 0):
        clustered = totals.averages.adjusted[0, primary_place(study)].differences()
        design_effect = max(*np.diag(clustered.solve()[1])[1:] / independent, 1)
    # Noisy counts cannot show that nobody had a level.
    covariates = [] if scores.noise else covariate_facts(study, census, scores)
    unseen = Unseen(
        ignored=[each.name for each in covariates if not varies(scores, each)],
        levels={
            each.name: np.flatnonzero(~each.counts[:-1].any(axis=1)).tolist()
            for each in covariates
            if each.levels
        },
    )
    posterior, *competing = (
        replace(each, design_effect=np.array(design_effect), as_if_known=scores.scoring.flagged)
        for each in filter(None, [fitted.model, fitted.competing])
    )
    tests = [test.confirmed for arm in others if (test := _heterogeneity(scores, arm))]
    confirmed, between_sd = all(tests) if tests else None, None
    correction = latent.correction if latent else None
    if len(study.sites) > 1:
        by_arm = (Averages(study, scores, arms_overlap(scores), arm) for arm in others)
        between_sd = max(new_site_sd(a.by_site(), posterior.source, a.outcome_sd()) for a in by_arm)
        posterior, *competing = (each.with_new_site() for each in (posterior, *competing))
        if latent:
            correction = latent.correction.with_new_site(float(latent.bias), float(latent.added))
    stored: Fitted = LatentModel(posterior, correction) if correction else posterior
    if scores.survival:
        levels = scores.survival.levels
        ends = levels.baselines.intervals.cuts.ends
        stored = SurvivalModel((posterior, *competing), ends, levels.draws)
    return Model(study, study.sites, stored, confirmed, unseen, between_sd)


def findings(
    model: Model,
    manifest: Manifest,
    census: Census,
    tuning: Tuning,
    peers: Peers,
    fitted: Fit,
    scores: Scores,
    latent: HiddenBias | None,
    arm: int,
) -> Results:
    """The results for one `arm`, of the run that gave this `model` and `manifest`.

    The `census`, `tuning`, `peers`, `fitted` models and `scores` are what its stages returned, and
    `latent` is what any model of a hidden confounder found.
    """
    study, sites, tables = model.study, model.sites, PatientTables(model.study, census, arm)
    within = np.array([group.within[0] for group in peers.groups])
    shared = transfer(sites, peers.group_of, within, float(peers.between[0]))
    results, averages = effect_tables(study, manifest, census, shared, scores, latent, arm)
    covariates = covariate_facts(study, census, scores)
    curves, outcome_spreads = modifiers(model, census.roster, covariates, arm)
    diagnostics = {
        "exclusions": list(tables.exclusions()),
        "baseline": [line for each in covariates for line in tables.baseline(each)],
        "site_baseline": list(site_baseline(tables, covariates, scores)),
        "missing": [line for each in covariates for line in tables.missing(each)],
        "missing_confounders": missing_confounders(study, scores, averages),
        "unrecorded": [line for each in covariates for line in tables.unrecorded(each)],
        "balance": [line for each in covariates for line in balance(each, scores, arm)],
        "overlap": None if study.treatment.probability else overlap(sites, scores, arm),
        "heterogeneity": _heterogeneity(scores, arm),
        "modifiers": curves,
        "terms": list(model_terms(study, fitted, arm)),
        "latent": latent_facts(study, peers, latent) if latent else None,
        "convergence": [*convergence(tuning, fitted), *latent_convergence(latent)],
    }
    results = results.model_copy(update=diagnostics)
    warnings = [
        *result_warnings(results, treatment_shares(covariates)),
        *outcome_revealed(results, outcome_spreads),
        *missing_warnings(results, scores),
        *survival_warnings(results),
        *data_warnings(study, scores, averages, covariates),
        *(latent_warnings(study, peers, latent) if latent else []),
    ]
    warnings = gravest_first(warnings)
    return results.model_copy(update={"warnings": warnings, "absent": list(_absences(results))})


def effect_tables(
    study: Study,
    manifest: Manifest,
    census: Census,
    shared: TransferFactors,
    scores: Scores,
    latent: HiddenBias | None,
    arm: int,
) -> tuple[Results, Averages]:
    """The results that need only the `census` and `scores`, which every study has.

    The `study`'s sites `shared` these factors. The `manifest`, `latent` and `arm` are as above.
    """
    sites, tables = study.sites, PatientTables(study, census, arm)
    averages = Averages(study, scores, arms_overlap(scores), arm)
    overall, by_site = averages.overall(), averages.by_site()
    if latent:
        overall = with_latent_effect(study, overall, latent.bias, latent.added)
        lines = zip(by_site, latent.correction.bias, latent.site_added, strict=True)
        by_site = [with_latent_effect(study, *line) for line in lines]
    survival = None
    if scores.survival:
        timed = SurvivalTables(study, scores.survival, scores.totals.averages.units[0], arm)
        survival, by_site = timed.results(overall), timed.without_short_sites(by_site)
    outcome_sd = averages.outcome_moments(scores.totals.averages[0])[2]
    results = Results(
        study=study,
        sites=tables.by_site(),
        total=tables.total(),
        primary="causalrff" if latent else "doubly_robust",
        effects=overall.effects,
        site_effects={site: each.effects for site, each in zip(sites, by_site, strict=True)},
        transfer=shared,
        rounds=sum(manifest.stages.values()),
        min_cell=census.roster.reporting_min_cell,
        manifest=manifest,
        arms=_arms(study, census, averages, overall, tables.total()),
        ratios={ratio: _pair(study, overall, ratio) for ratio in ("risk_ratio", "odds_ratio")}
        if study.outcome.kind.is_risk
        else None,
        contrasts=overall.contrasts,
        site_contrasts={site: each.contrasts for site, each in zip(sites, by_site, strict=True)},
        survival=survival,
        subgroups=list(averages.by_subgroup()),
        missing_outcomes=missing_outcomes(study, census, scores, arm, overall.effect),
        between_sites=_between_sites(sites, averages, overall, by_site),
        external_controls=external_controls(study, scores, overall.effect)
        if study.external_controls
        else None,
        e_value=e_value(overall.contrasts[study.estimand], outcome_sd),
    )
    return results, averages


def _heterogeneity(scores: Scores, arm: int) -> Heterogeneity | None:
    rows = scores.totals.averages.rows[0, COMPARED].sum()
    return held_out_slope(scores.totals.slope[:, arm - 1], rows) if arms_overlap(scores) else None


def _pair(study: Study, overall: Comparison, measure: str) -> Effects:
    crude, adjusted = (
        getattr(overall.contrasts[key], measure) for key in ("crude", study.estimand)
    )
    return {"crude": crude, "doubly_robust": adjusted}


def _arms(
    study: Study, census: Census, averages: Averages, overall: Comparison, total: Patients
) -> dict[str, Arm]:
    counted = study.outcome.kind.is_risk and overall.effects["crude"].estimate is not None
    # With censoring, a crude risk stands for more events than were seen.
    seen = census.tally.outcome[1].tolist() if study.outcome.kind.is_timed else averages.events()
    return {
        study.arms[arm]: Arm(
            rows=getattr(total, name),
            events=seen[arm] if counted and seen[arm] >= 0 else None,
            **_pair(study, overall, name),
        )
        for name, arm in zip(ARM_NAMES, (0, averages.arm), strict=True)
    }


def _between_sites(
    sites: tuple[str, ...], averages: Averages, overall: Comparison, by_site: list[Comparison]
) -> BetweenSites | None:
    effects = [site.effects["doubly_robust"] for site in by_site]
    if sum(effect.estimate is not None for effect in effects) < 2:
        return None
    total, leaving_out = overall.effects["doubly_robust"].rows, {}
    for at, (site, effect) in enumerate(zip(sites, effects, strict=True)):
        if effect.estimate is not None:
            rest = None if total is None or effect.rows is None else total - effect.rows
            leaving_out[site] = averages.leaving_out(at, rest)
        elif averages.is_compared(at):
            leaving_out[site] = Estimate(note=effect.note or WITHHELD)
    found = between_sites([site.effect for site in by_site if site.effect])
    return found.model_copy(update={"leaving_out": leaving_out})


def _absences(results: Results) -> Iterator[Absence]:
    if results.survival and not results.survival.curves:
        why = f"There are no adjusted risks ({results.survival.restricted_mean.note})."
        yield Absence(what="The adjusted curves", why=why)
    if results.overlap is None:
        yield Absence(what="Overlap", why="The probability of treatment was set by the trial.")
    if results.between_sites is None:
        why = "Fewer than two sites have an estimate of their own."
        yield Absence(what="Heterogeneity between sites", why=why)
    if results.heterogeneity is None:
        why = "Too few patients who are alike are found in both arms."
        why = "It compares the arms within sites." if results.external_controls else why
        yield Absence(what="The test of patient-level effects", why=why)
    if results.e_value is None:
        basis = "risk ratio" if results.ratios else "estimate"
        why = f"There is no doubly robust {basis} to base it on."
        yield Absence(what="The E-value", why=why)
