"""Small federations for the further questions, and what each study says beside its truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.store import Figures
from benchmarks.worlds import Sample, World, continuous
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array
from causalrff.common.results import Estimate

_COVARIATES = 4
_POPULATION = 200_000  # rows, from which a true mean is known to a fiftieth of a standard error


@dataclass(frozen=True)
class Clinic:
    """x is standard normal. The effect is `effect` + `slope`·(x₀ + x₂)/√2, and the noise is 1."""

    effect: float = 1.0
    slope: float = 1.0
    selection: float = 0.6  # the slope of the treatment's logit on x₀, and twice that on x₁

    def propensity(self, x: Array) -> Array:
        return sigmoid(self.selection * (x[:, 0] + x[:, 1] / 2))

    def patients(self, random: np.random.Generator, rows: int) -> Sample:
        x = random.standard_normal((rows, _COVARIATES))
        control = x[:, 0] + 0.5 * x[:, 1] + 0.5 * np.sin(2 * x[:, 3])
        treated = control + self.effect + self.slope * (x[:, 0] + x[:, 2]) / np.sqrt(2)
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
