"""The studies on which private runs are measured."""

from collections.abc import Mapping
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.stroke import STUDY, stroke_sites
from benchmarks.worlds import TEST_ROWS, Sample, World, _observe, continuous
from causalrff.api import Result
from causalrff.common.data import read_cohort
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Privacy, Study, read_study
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation

DELTA = 1e-6


def private_study(world: World, epsilon: float, confounding: str = "measured", **keys) -> Study:
    """With bounds as loose as a study lead would give without seeing the data."""
    plan = world.study(confounding, **keys).model_dump(exclude_defaults=True)
    for column, bound in [(plan["outcome"], 50), *((c, 12) for c in plan["covariates"].values())]:
        if column["type"] == "continuous":
            column |= {"min": -bound, "max": 1.5 * bound}
    return Study.model_validate(plan | {"privacy": {"epsilon": epsilon, "delta": DELTA}})


def run(study: Study, cohorts: Mapping[str, Cohort]) -> Result:
    with threadpool_limits(1):
        return Result(*estimate(MemoryFederation(study, cohorts), lambda *_: None))


def stroke_study(epsilon: float | None, probability: float | None, seed: int = 0) -> Study:
    study = read_study(STUDY)
    treatment = study.treatment.model_copy(update={"probability": probability})
    privacy = epsilon and Privacy(epsilon=epsilon, delta=DELTA)
    return study.model_copy(update={"treatment": treatment, "privacy": privacy, "seed": seed})


@cache
def stroke_cohorts() -> dict[str, Cohort]:
    """The 17 countries with at least 200 patients."""
    study = read_study(STUDY)
    return {name: read_cohort(rows, study) for name, rows in stroke_sites("COUNTRY", 200).items()}


def confounded_stroke_cohorts(seed: int) -> dict[str, Cohort]:
    """Half of the patients, kept so that the sicker ones are more often on aspirin."""
    study, random, kept = read_study(STUDY), np.random.default_rng([seed, 8]), {}
    for name, cohort in stroke_cohorts().items():
        columns = dict(zip(study.covariates, cohort.covariates.T, strict=True))
        alert = columns["RCONSC"] == study.covariates["RCONSC"].levels.index("F")
        total = columns["STYPE"] == study.covariates["STYPE"].levels.index("TACS")
        risk = (columns["AGE"] - 72) / 12 + 1.2 * ~alert + 0.8 * total - 0.5
        at = random.random(len(risk)) < sigmoid(risk * (2 * cohort.treatment - 1))
        kept[name] = Cohort(cohort.covariates[at], cohort.treatment[at], cohort.outcome[at], (0, 0))
    return kept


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
