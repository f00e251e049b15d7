"""The studies on which private runs are measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.arm_worlds import Doses
from benchmarks.stroke import STUDY, stroke_sites
from benchmarks.survival_worlds import SURVIVAL_WORLDS
from benchmarks.worlds import (
    TEST_ROWS,
    Sample,
    World,
    _observe,
    continuous,
    family_world,
    proxy_world,
)
from causalrff.api import Result
from causalrff.common.data import read_cohort
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study, read_study
from causalrff.simulation.memory import run_cohorts

DELTA, ROWS = 1e-6, [5000] * 3
STROKE_OUTCOMES = {
    "Death or dependency": read_study(STUDY).outcome.model_dump(),
    "Death by 180 days": {"column": "DIED", "type": "survival", "time": "TD", "horizon": 180},
}


def private(study: Study, epsilon: float | None) -> Study:
    """With any bounds that it lacks as loose as a study lead would give without seeing the data."""
    plan = study.model_dump(exclude_defaults=True, exclude={"analyses"})
    for column, bound in [(plan["outcome"], 50), *((c, 12) for c in plan["covariates"].values())]:
        if column["type"] == "continuous":
            column |= {"min": column.get("min", -bound), "max": column.get("max", 1.5 * bound)}
    return Study.model_validate(
        plan | {"privacy": epsilon and {"epsilon": epsilon, "delta": DELTA}}
    )


@dataclass(frozen=True)
class Drawn:
    """One study of a world. Its `truth` is the first comparison's."""

    study: Study
    cohorts: dict[str, Cohort]
    truth: float

    def run(self, epsilon: float | None) -> Result:
        return Result(*run_cohorts(private(self.study, epsilon), self.cohorts))


def stroke(outcome: str) -> Drawn:
    """The trial's 17 countries with at least 200 patients, for one of the `STROKE_OUTCOMES`."""
    return Drawn(*_stroke(outcome), truth=np.nan)


@cache
def _stroke(outcome: str) -> tuple[Study, dict[str, Cohort]]:
    plan = read_study(STUDY).model_dump() | {"outcome": STROKE_OUTCOMES[outcome]}
    plan["treatment"]["probability"] = 0.5
    study, sites = Study.model_validate(plan), stroke_sites("COUNTRY", 200)
    return study, {name: read_cohort(rows, study) for name, rows in sites.items()}


def confounded_stroke(seed: int) -> Drawn:
    """Half of the patients, kept so that the sicker ones are more often on aspirin."""
    (study, cohorts), random, kept = (
        _stroke("Death or dependency"),
        np.random.default_rng([seed, 8]),
        {},
    )
    for name, cohort in cohorts.items():
        columns = dict(zip(study.covariates, cohort.covariates.T, strict=True))
        alert = columns["RCONSC"] == study.covariates["RCONSC"].levels.index("F")
        total = columns["STYPE"] == study.covariates["STYPE"].levels.index("TACS")
        risk = (columns["AGE"] - 72) / 12 + 1.2 * ~alert + 0.8 * total - 0.5
        at = random.random(len(risk)) < sigmoid(risk * (2 * cohort.treatment - 1))
        kept[name] = Cohort(cohort.covariates[at], cohort.treatment[at], cohort.outcome[at], (0,))
    return Drawn(study.model_copy(update={"treatment": read_study(STUDY).treatment}), kept, np.nan)


def awkward_world(seed: int, rows: int = 5000) -> World:
    """Skewed, flat, mostly zero and binary covariates, a square that confounds, and three sites
    that differ in case mix, in outcome and in how often they treat.
    """
    random = np.random.default_rng([seed, 9])
    a, c = random.standard_normal((2, 6)) / np.sqrt(6)

    def draw(count: int, site: int) -> Sample:
        x = random.standard_normal((count, 6))
        x[:, 0], x[:, 1] = np.exp(0.7 * x[:, 0]) - 1.3, random.uniform(-1.7, 1.7, count)
        x[:, 2] = (random.random(count) < 0.1) * np.minimum(random.exponential(2, count), 15)
        x[:, 3:5], x[:, 5] = random.random((count, 2)) < [0.2, 0.5], x[:, 5] + 2 * site
        logit = 0.4 * x @ a + 0.5 * (x[:, 1] ** 2 - 1 + site)
        control = 1.5 * x @ a + 0.6 * x[:, 1] ** 2 + site
        return _observe(random, x, logit, control, control + 1 + 0.5 * x @ c)

    kinds = [*continuous(3), {"type": "binary"}, {"type": "binary"}, *continuous(1)]
    return World([draw(rows, site) for site in (-1, 0, 1)], draw(TEST_ROWS, -1), kinds)


def cost_world(seed: int, rows: int = 5000) -> World:
    """A log-normal outcome, which treatment multiplies by 1.4."""
    random = np.random.default_rng([seed, 10])
    a = random.standard_normal(6) / np.sqrt(6)

    def draw(count: int) -> Sample:
        x = random.standard_normal((count, 6))
        treatment = (random.random(count) < sigmoid(0.8 * x @ a)).astype(float)
        control = np.exp(0.4 * x @ a)
        outcome = control * (1 + 0.4 * treatment) * random.lognormal(-0.5, 1, count)
        return Sample(x, treatment, outcome, control, 1.4 * control)

    return World([draw(rows) for _ in range(3)], draw(TEST_ROWS), continuous(6))


def _doses(doses: Doses, seed: int, estimand: str = "ate") -> Drawn:
    keys = {"treatment": {"column": "w"}} if doses.arms == 2 else {}
    study = doses.study(estimand=estimand, **keys)
    return Drawn(study, doses.draw(seed, ROWS[0]), float(doses.truths(estimand)[0]))


def _competing(seed: int) -> Drawn:
    world = SURVIVAL_WORLDS["competing"]
    return Drawn(world.study(), world.draw(seed, ROWS), world.risk_difference)


def _of(make: Callable[..., World], seed: int, plan: str = "measured", **keys: Any) -> Drawn:
    world = make(seed, **keys)
    return Drawn(world.study(plan), world.cohorts(), world.truth)


OUTCOME_WORLDS = {
    kind.capitalize(): partial(_doses, Doses(kind, arms=2))
    for kind in ("continuous", "binary", "survival")
}
WORLDS: dict[str, Callable[[int], Drawn]] = {
    **OUTCOME_WORLDS,
    "Binary, with missing outcomes": partial(_doses, Doses("binary", arms=2, lost=True)),
    "Three arms and a secondary outcome": partial(_doses, Doses(further=True)),
    "`ato`, with poor overlap": partial(_doses, Doses(arms=2, selection=2.0), estimand="ato"),
    "A competing event": _competing,
    "Awkward covariates": partial(_of, awkward_world),
    "Log-normal outcome": partial(_of, cost_world),
    "Proxies, under `latent`": partial(_of, proxy_world, plan="latent", rows=ROWS),
    "One family": partial(_of, family_world, rows=ROWS, families=[0, 0, 0]),
    "One family, binary": partial(_of, family_world, rows=ROWS, families=[0, 0, 0], binary=True),
    "Three families": partial(_of, family_world, rows=ROWS, families=[0, 1, 2]),
}
