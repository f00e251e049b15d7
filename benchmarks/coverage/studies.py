"""One generated study's intervals, each beside the truth that it should hold."""

import numpy as np

from benchmarks.random_worlds import DESIGNS
from benchmarks.store import Figures
from benchmarks.worlds import Sample, World, proxy_world
from causalrff.api import Result
from causalrff.common.results import Estimate


def measured_study(design: str, seed: int) -> Figures:
    plan = DESIGNS[design]
    world, population = plan.world(seed), plan.population(seed)
    result = world.fit()
    results, everybody = result.results, _joined(population)
    ate, effect = results.contrasts["ate"], everybody.effect
    control, treated = everybody.control.mean(), everybody.treated.mean()
    levels = [everybody.covariates[:, -1] == code for code in (0, 1)]
    intervals = {
        "ate": [_beside(ate.difference, effect.mean())],
        "own_rows": [_beside(ate.difference, world.average_effect)],
        "att": [
            _beside(results.contrasts["att"].difference, effect[everybody.treatment == 1].mean())
        ],
        "arms": [_beside(ate.control, control), _beside(ate.treated, treated)],
        "subgroups": [
            _beside(group.effects["doubly_robust"], effect[level].mean())
            for group, level in zip(results.subgroups, levels, strict=True)
        ],
        "sites": [
            _beside(results.site_effects[name]["doubly_robust"], site.effect.mean())
            for name, site in zip(world.names, population, strict=True)
        ],
    }
    if plan.binary:
        odds_ratio = treated / (1 - treated) * (1 - control) / control
        intervals["risk_ratio"] = [_beside(ate.risk_ratio, treated / control)]
        intervals["odds_ratio"] = [_beside(ate.odds_ratio, odds_ratio)]
    tests = {
        "heterogeneity_p": results.heterogeneity.p_value,
        "between_sites_p": results.between_sites.p_value,
        "interaction_p": results.subgroups[0].interaction_p,
    }
    return intervals | tests | _patients(world, result)


def latent_study(seed: int) -> Figures:
    world = proxy_world(seed)
    result = world.fit("latent")
    sites = [_beside(each["causalrff"], 1.0) for each in result.site_effects.values()]
    intervals = {"ate": [_beside(result.effects["causalrff"], 1.0)], "sites": sites}
    return intervals | _patients(world, result)


def _joined(samples: list[Sample]) -> Sample:
    return Sample(*map(np.concatenate, zip(*(vars(s).values() for s in samples), strict=True)))


def _beside(found: Estimate, truth: float) -> list[float | None]:
    return [float(truth), found.estimate, found.ci_low, found.ci_high, found.std_error]


def _patients(world: World, result: Result) -> Figures:
    test = world.test[:200]
    found = result.model.predict(test.covariates, world.names[0])
    held = (found.effect_low <= test.effect) & (test.effect <= found.effect_high)
    return {"patients": held.mean(), "patient_width": np.mean(found.effect_high - found.effect_low)}
