"""Ask the last round, and gather every table."""

from collections.abc import Iterator

import numpy as np

from causalrff.common.models.latent.network import FREQUENCIES
from causalrff.common.models.transfer import minimax_lower_bound
from causalrff.common.results import Absence, LatentFacts, Results, TransferFactors
from causalrff.common.results.diagnostics import BetweenSites
from causalrff.common.results.estimates import Effects, Estimate
from causalrff.common.results.model import Model
from causalrff.server.pipeline.infer.balance import balance
from causalrff.server.pipeline.infer.data_warnings import (
    OUTCOME,
    TREATMENT,
    data_warnings,
    explained_shares,
)
from causalrff.server.pipeline.infer.effects import (
    WITHHELD,
    Averages,
    Comparison,
    with_latent_effect,
)
from causalrff.server.pipeline.infer.heterogeneity import cochran, held_out_slope
from causalrff.server.pipeline.infer.manifest import convergence, manifest
from causalrff.server.pipeline.infer.modifiers import modifiers
from causalrff.server.pipeline.infer.overlap import NO_OVERLAP, c_statistic, overlap
from causalrff.server.pipeline.infer.patients import Census
from causalrff.server.pipeline.infer.result_warnings import outcome_revealed, result_warnings
from causalrff.server.pipeline.infer.sensitivity import e_value
from causalrff.server.pipeline.infer.sums import Sums, summarise
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.training import Training

# The gravest first.
WARNINGS = (
    "no_overlap",
    "treatment_separated",
    "outcome_revealed",
    "allocation_mismatch",
    "sites_pooled",
    "no_interval",
    "not_converged",
    "units_differ",
    "no_proxies",
    "poor_overlap",
    "few_rows",
    "heavy_tails",
    "covariate_unrecorded",
    "low_effective_size",
    "imbalance",
    "sensitive_to_confounding",
    "sites_differ",
    "one_arm_site",
    "empty_subgroup",
    "level_unrecorded",
    "constant_column",
    "small_site",
    "heterogeneity_unconfirmed",
)


def findings(session: Session, training: Training, model: Model) -> Results:
    sums = session.stage("summarise", Sums, lambda: summarise(session, training))
    study, sites, description = session.study, session.sites, training.description
    used, rows = description.two_armed, description.rows
    census = Census(study, sites, description)
    overlapping = c_statistic(sums.histogram[used].sum(axis=0)) < NO_OVERLAP
    averages = Averages(study, description, sums.products, overlapping)
    overall, by_site = averages.overall(), averages.by_site()
    if latent := training.latent_effects:
        overall = with_latent_effect(overall, np.average(latent.effects, 0, rows * used))
        by_site = [
            with_latent_effect(site, columns if both else None)
            for site, columns, both in zip(by_site, latent.effects, used, strict=True)
        ]
    crude, adjusted = overall.contrasts["crude"], overall.contrasts[study.estimand]
    results = Results(
        study=study,
        sites=census.by_site(),
        total=census.total(),
        primary="causalrff" if latent else "doubly_robust",
        effects=overall.effects,
        site_effects={site: each.effects for site, each in zip(sites, by_site, strict=True)},
        transfer=TransferFactors(
            sites=list(sites), factors=training.prior.outcome.factors[0].tolist()
        ),
        rounds=session.rounds,
        min_cell=census.min_cell,
        manifest=manifest(session),
        arms=averages.arms(overall),
        ratios={
            "risk_ratio": _pair(crude.risk_ratio, adjusted.risk_ratio),
            "odds_ratio": _pair(crude.odds_ratio, adjusted.odds_ratio),
        }
        if study.outcome.type == "binary"
        else None,
        contrasts=overall.contrasts,
        site_contrasts={site: each.contrasts for site, each in zip(sites, by_site, strict=True)},
        subgroups=averages.by_subgroup(),
        exclusions=census.exclusions(),
        baseline=census.baseline(),
        missing=census.missing(),
        unrecorded=census.unrecorded(),
        balance=balance(description, sums, census),
        overlap=None if study.treatment.probability else overlap(sites, description, sums),
        between_sites=_between_sites(sites, averages, overall, by_site),
        heterogeneity=held_out_slope(sums.products[used, 0].sum(axis=0)) if overlapping else None,
        e_value=e_value(adjusted, float(description.scaling.outcome_sd)),
        modifiers=modifiers(model, description, census.tallies),
        latent=_latent_facts(session, training),
        convergence=convergence(training),
    )
    warnings = [
        *result_warnings(results, explained_shares(description, census.tallies, TREATMENT)),
        *outcome_revealed(results, explained_shares(description, census.tallies, OUTCOME)),
        *data_warnings(study, sites, description, census.tallies),
    ]
    warnings.sort(key=lambda warning: WARNINGS.index(warning.code))
    return results.model_copy(update={"warnings": warnings, "absent": list(_absences(results))})


def _pair(crude: Estimate | None, adjusted: Estimate | None) -> Effects:
    return {"crude": crude or Estimate(), "doubly_robust": adjusted or Estimate()}


def _between_sites(
    sites: tuple[str, ...], averages: Averages, overall: Comparison, by_site: list[Comparison]
) -> BetweenSites | None:
    effects = [site.effects["doubly_robust"] for site in by_site]
    counted = [at for at, effect in enumerate(effects) if effect.estimate is not None]
    if len(counted) < 2:
        return None
    total, leaving_out = overall.effects["doubly_robust"].rows, {}
    for at, (site, effect) in enumerate(zip(sites, effects, strict=True)):
        if effect.estimate is not None:
            rest = None if total is None or effect.rows is None else total - effect.rows
            leaving_out[site] = averages.leaving_out(at, rest)
        elif effect.note == WITHHELD:
            leaving_out[site] = Estimate(note=WITHHELD)
    return cochran(effects).model_copy(update={"leaving_out": leaving_out})


def _latent_facts(session: Session, training: Training) -> LatentFacts | None:
    if training.latent_fit is None or training.latent_effects is None:
        return None
    study, rows, network = session.study, training.description.rows, training.latent_fit.network
    accepted = rows @ training.latent_effects.acceptance / rows.sum()
    factors = training.prior.outcome.factors[0]
    return LatentFacts(
        dimension=network.dimension,
        acceptance_rate=accepted if study.model.sampler == "metropolis" else None,
        minimax_lower_bound=minimax_lower_bound(rows, factors, len(study.covariates), FREQUENCIES),
    )


def _absences(results: Results) -> Iterator[Absence]:
    if results.overlap is None:
        yield Absence(what="Overlap", why="The chance of treatment was set by the trial.")
    if results.between_sites is None:
        why = "Fewer than two sites have an estimate of their own."
        yield Absence(what="Heterogeneity between sites", why=why)
    if results.heterogeneity is None:
        why = "Too few patients who are alike are found in both arms."
        yield Absence(what="The test of patient-level effects", why=why)
    if results.e_value is None:
        basis = "risk ratio" if results.ratios else "estimate"
        why = f"There is no doubly robust {basis} to base it on."
        yield Absence(what="The E-value", why=why)
