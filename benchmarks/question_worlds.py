"""Small federations for the further questions, and what each study says beside its truth."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from benchmarks.store import Figures
from benchmarks.survival_worlds import SurvivalWorld
from benchmarks.worlds import Sample, World, continuous
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array
from causalrff.common.results import Estimate

_COVARIATES = 4
_RANKED = 3000  # new patients, for the truth of a ranking
_POPULATION = 200_000  # rows, from which a true mean is known to a fiftieth of a standard error


@dataclass(frozen=True)
class Clinic:
    """x is standard normal. The effect is `effect` + `slope`·(x₀ + x₂)/√2, and the noise is 1."""

    effect: float = 1.0
    slope: float = 1.0
    selection: float = 0.6  # the slope of the treatment's logit on x₀, and twice that on x₁

    shift: float = 0.0  # the mean of x₀ and of x₂
    spread: float = 1.0  # the standard deviation of x₂
    bend: float = 0.0  # times x₂², in the effect

    def propensity(self, x: Array) -> Array:
        return sigmoid(self.selection * (x[:, 0] + x[:, 1] / 2))

    def patients(self, random: np.random.Generator, rows: int) -> Sample:
        x = random.standard_normal((rows, _COVARIATES))
        x[:, 2] *= self.spread
        x[:, [0, 2]] += self.shift
        control = x[:, 0] + 0.5 * x[:, 1] + 0.5 * np.sin(2 * x[:, 3])
        treated = control + self.effect + self.slope * (x[:, 0] + x[:, 2]) / np.sqrt(2)
        treated += self.bend * x[:, 2] ** 2
        arm = random.random(rows) < self.propensity(x)
        outcome = random.normal(np.where(arm, treated, control))
        return Sample(x, arm.astype(float), outcome, control, treated)

    def population(self) -> Sample:
        return self.patients(np.random.default_rng(0), _POPULATION)


def federation(clinics: Sequence[Clinic], seed: int, rows: int = 200) -> World:
    """So many `rows` from each of the `clinics`, drawn by the `seed`."""
    random = np.random.default_rng(seed)
    sites = [each.patients(random, rows) for each in clinics]
    test, plan = clinics[0].patients(random, 500), {"model": {"frequencies": 16}}
    return World(sites, test, continuous(_COVARIATES), plan=plan)


def beside(found: Estimate, truth: float) -> Figures:
    """What was `found`, against the `truth`."""
    if found.ci_low is None:
        return {"error": np.nan, "std_error": np.nan, "held": False}
    held = found.ci_low <= truth <= found.ci_high
    return {"error": found.estimate - truth, "std_error": found.std_error, "held": bool(held)}


def in_whom(estimand: str, selection: float, seed: int) -> Figures:
    """The `estimand` in the study of this `seed`, where treatment has this `selection`."""
    clinic = Clinic(selection=selection)
    everybody = clinic.population()
    treated = clinic.propensity(everybody.covariates)
    weights = {"atc": 1 - treated, "ato": treated * (1 - treated)}[estimand]
    found = federation([clinic] * 3, seed).fit(estimand=estimand).effects["doubly_robust"]
    return beside(found, np.average(everybody.effect, weights=weights))


def in_a_target(spread: float, bend: float, seed: int) -> Figures:
    """For the `seed`, at a shifted target with this `spread`, where the effect has this `bend`."""
    clinic, target = Clinic(bend=bend), Clinic(shift=0.5, spread=spread, bend=bend)
    world = federation([clinic] * 3 + [target], seed)
    world.sites[-1].treatment[:] = world.sites[-1].outcome[:] = 0
    found = world.fit(target=world.names[-1]).effects["doubly_robust"]
    return beside(found, target.population().effect.mean())


def single_arms(
    seed: int, treated: Sequence[int], controls: Sequence[int], clinic: Clinic, binary: bool = False
) -> tuple[World, dict[str, float]]:
    """Sites with so many `treated` or `controls` of a `clinic`, by the `seed`, and the truths.

    With `binary`, the event is an outcome above 1.
    """
    random, everybody = np.random.default_rng(seed), clinic.population()
    sites = []
    for arm, rows in [*((1, n) for n in treated), *((0, n) for n in controls)]:
        drawn = clinic.patients(random, 4 * rows + 100)
        sites.append(drawn[np.flatnonzero(drawn.treatment == arm)[:rows]])
    effect, chance = everybody.effect, clinic.propensity(everybody.covariates)
    kind, plan = "binary" if binary else "continuous", {"external_controls": True}
    world = World(sites, everybody[:500], continuous(_COVARIATES), kind, plan=plan)
    if binary:
        effect = ndtr(everybody.treated - 1) - ndtr(everybody.control - 1)
        for site in sites:
            site.outcome[:] = site.outcome > 1
    att, atc = (float(np.average(effect, weights=each)) for each in (chance, 1 - chance))
    return world, {"att": att, "ate": np.average([att, atc], weights=[sum(treated), sum(controls)])}


def against_external_controls(
    estimand: str, treated: Sequence[int], controls: Sequence[int], binary: bool, seed: int
) -> Figures:
    """The `estimand` by the `seed`, with so many `treated` and `controls`, `binary` or not."""
    world, truth = single_arms(seed, treated, controls, Clinic(selection=0.8, bend=0.3), binary)
    results = world.fit(estimand=estimand).results
    found = beside(results.effects["doubly_robust"], truth[estimand])
    return found | {"disagree": results.external_controls.disagree}


def survival_against_external_controls(seed: int) -> Figures:
    """Each arm of one draw of 900 patients, by the `seed`, as a site of its own."""
    world = SurvivalWorld()
    (drawn,) = world.draw(seed, [900]).values()
    fields = "covariates", "treatment", "outcome", "time"
    cohorts = {
        site: replace(drawn, **{f: getattr(drawn, f)[drawn.treatment == arm] for f in fields})
        for arm, site in enumerate(("registry", "trial"))
    }
    found = world.fit(cohorts, external_controls=True).effects["doubly_robust"]
    return beside(found, world.risk_difference)


def at_a_new_site(sites: int, spread: float, seed: int) -> Figures:
    """One more site's patients, after so many `sites` whose effects have the SD `spread`.

    The errors are one patient's, and `held` is the share whose interval holds their own effect.
    """
    random = np.random.default_rng([seed, 1])
    new, *clinics = (Clinic(effect=each) for each in random.normal(1, spread, sites + 1))
    patients = new.patients(random, 500)
    found = federation(clinics, seed).fit().model.predict(patients.covariates, None)
    held = (found.effect_low <= patients.effect) & (patients.effect <= found.effect_high)
    errors = found.effect - patients.effect
    return {
        "error": float(errors[0]),
        "std_error": float((found.effect_high - found.effect_low)[0] / 2 / ndtri(0.975)),
        "held": float(held.mean()),
    }


def whom_to_treat(effect: float, slope: float, seed: int) -> Figures:
    """The study of this `seed`, where the benefit has this mean `effect` and `slope`.

    The truths are what the study's own model and rule would give with new patients.
    """
    clinic = Clinic(effect, slope)
    world, new = federation([clinic] * 3, seed), clinic.population()
    result = world.fit(outcome={"column": "y", "type": "continuous", "better": "higher"})
    found, some = result.results.targeting, new[:_RANKED]
    ranked = np.mean(
        [
            some.effect[np.argsort(-result.model.predict(some.covariates, site).effect)]
            for site in world.names
        ],
        axis=0,
    )
    autoc = np.mean(np.cumsum(ranked) / np.arange(1, _RANKED + 1)) - ranked.mean()
    treated = sum(_in_leaf(leaf.words, new.covariates) * leaf.treat for leaf in found.rule.leaves)
    gain = np.mean(new.effect * (treated - (found.rule.against == "all")))
    return {
        "autoc": beside(found.autoc, autoc),
        "highest": beside(found.fifths[0].effect, ranked[: _RANKED // 5].mean()),
        "lowest": beside(found.fifths[-1].effect, ranked[-_RANKED // 5 :].mean()),
        "gain": beside(found.rule.gain, gain) if len(found.rule.leaves) > 1 else None,
        "autoc_rejects": not found.autoc.ci_low <= 0 <= found.autoc.ci_high,
        "gain_rejects": not (found.rule.gain.ci_low or 0) <= 0 <= (found.rule.gain.ci_high or 0),
    }


def _in_leaf(words: str, x: Array) -> Array:
    """Read as a clinician would, so that the words are tested too."""
    inside = np.ones(len(x), bool)
    for name, side, value in re.findall(r"x(\d+) is (at least|under) (\S+)", words):
        inside &= (x[:, int(name)] >= float(value)) == (side == "at least")
    return inside
