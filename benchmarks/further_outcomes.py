"""Further outcomes against known truths, and what they cost.

Usage: python -m benchmarks.further_outcomes STUDIES
"""

import sys
import time
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

from causalrff.common.records import Array
from causalrff.common.results import Estimate, Results
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT, Cohort
from causalrff.common.study.plan import Study
from causalrff.simulation.memory import run_cohorts

HORIZON = 365
SECONDARY: list[dict[str, Any]] = [
    {"name": "pressure", "column": "pressure", "type": "continuous", "unit": "mmHg"},
    {"name": "bleeding", "column": "bled", "type": "binary"},
    {"name": "relapse", "column": "status", "type": "survival"}
    | {"time": "days", "competing": ["2"], "horizon": HORIZON},
]


def plan(secondary: bool, controls: int, /, **keys: Any) -> Study:
    """With the `SECONDARY` outcomes if `secondary`, so many `controls`, and any other `keys`."""
    covariates = {name: {"type": "continuous"} for name in ("age", "weight")}
    table = {
        "name": "several outcomes",
        "confounding": "measured",
        "treatment": {"column": "drug"},
        "outcome": {"column": "score", "type": "continuous"},
        "covariates": covariates | {"smoker": {"type": "binary"}},
        "secondary": SECONDARY * secondary,
        "negative_controls": [
            {"name": f"control {at}", "column": f"c{at}", "type": "continuous"}
            for at in range(controls)
        ],
        "model": {"frequencies": 16},
    }
    return Study.model_validate(table | keys)


def _bleeding(age: Array, smoker: Array, drug: Array | float) -> Array:
    return np.asarray(expit(-1 + 0.8 * age + 0.5 * smoker + 0.6 * drug))


def _hazards(age: Array, drug: Array | float) -> tuple[Array, Array]:
    return 0.6 * np.exp(0.6 * age - 0.5 * drug), 0.15 * np.exp(0.4 * age)


@cache
def truths() -> dict[str, float]:
    """The average effect on each of the `SECONDARY` outcomes, over a million patients."""
    random = np.random.default_rng(0)
    age, smoker = random.standard_normal(10**6), random.random(10**6) < 0.3

    def relapse(drug: float) -> float:
        event, other = _hazards(age, drug)
        return float(np.mean(-event / (event + other) * np.expm1(-event - other)))

    bleeding = float(np.mean(_bleeding(age, smoker, 1) - _bleeding(age, smoker, 0)))
    return {"pressure": -5.0, "bleeding": bleeding, "relapse": relapse(1) - relapse(0)}


def _site(random: np.random.Generator, study: Study, rows: int, loadings: Array) -> Cohort:
    age, weight, hidden = random.standard_normal((3, rows))
    smoker, confounds = random.random(rows) < 0.3, 0.8 * loadings.any()
    drug = (random.random(rows) < expit(0.7 * age + 0.4 * smoker + confounds * hidden)) * 1.0
    bare = Cohort(np.zeros((rows, 0)), drug, drug, (0,))
    score, *controls = random.normal(age + 0.5 * smoker + np.outer(loadings, hidden))

    pressure = random.normal(140 + 8 * age + 3 * age**2 + 4 * weight + drug * (2 * age - 5), 10)
    pressure[random.random(rows) < expit(-2 + 0.7 * age + 0.5 * drug)] = np.nan
    bled = (random.random(rows) < _bleeding(age, smoker, drug)) * 1.0
    leaving = 0.4 * np.exp(0.5 * age + 0.3 * drug)
    times = random.exponential(HORIZON / np.array([leaving, *_hazards(age, drug)]))
    status = np.array([CENSORED, EVENT, COMPETING], float)[times.argmin(axis=0)]
    secondary = [replace(bare, outcome=each) for each in (pressure, bled)]
    secondary.append(replace(bare, outcome=status, time=times.min(axis=0)))
    further = [replace(bare, outcome=each) for each in controls] + secondary * bool(study.secondary)
    covariates = np.column_stack([60 + 10 * age, smoker, 75 + 12 * weight])
    return Cohort(covariates, drug, score + drug, (0,), further=tuple(further))


def hospitals(study: Study, seed: int, rows: int = 200, hidden: bool = False) -> dict[str, Cohort]:
    """Three for a `study`, from a `seed`, each of so many `rows`. The primary effect is 1.

    Age and smoking confound. A `hidden` cause confounds the primary outcome and every control too,
    with strengths from one distribution.
    """
    random = np.random.default_rng(seed)
    loadings = hidden * random.normal(0.5, 0.2, 1 + len(study.negative_controls))
    return {name: _site(random, study, rows, loadings) for name in "abc"}


def summary(found: list[Estimate], truth: float) -> tuple[float, float]:
    """The bias of what was `found` for a `truth`, in standard errors, and its coverage."""
    estimate, error, low, high = np.array(
        [[each.estimate, each.std_error, each.ci_low, each.ci_high] for each in found], float
    ).T
    return (estimate.mean() - truth) / error.mean(), np.mean((low <= truth) & (truth <= high))


def _run(study: Study, seed: int, hidden: bool = False) -> Results:
    return run_cohorts(study, hospitals(study, seed, hidden=hidden))[0]


def _cost(study: Study) -> tuple[float, float]:
    started = time.process_time()
    rounds = [_run(study, seed).rounds for seed in range(10)]
    return time.process_time() - started, sum(rounds)


def main(studies: int) -> None:
    """Print each figure, over so many `studies`."""
    seeds = range(1000, 1000 + studies)
    plain = [_run(plan(True, 1), seed) for seed in seeds]
    lines = {
        name: summary([each.secondary[at].effect for each in plain], truth)
        for at, (name, truth) in enumerate(truths().items())
    }
    lines["negative control"] = summary([each.negative_controls[0].effect for each in plain], 0)
    biased = [_run(plan(False, 10), seed, hidden=True) for seed in seeds]
    lines["hidden cause"] = summary([each.effects[each.primary] for each in biased], 1)
    lines["calibrated"] = summary([each.calibrated or Estimate() for each in biased], 1)
    for name, (bias, coverage) in lines.items():
        print(f"{name}: bias {bias:+.2f} standard errors, coverage {coverage:.1%}")
    seconds, rounds = np.divide(_cost(plan(True, 1)), _cost(plan(False, 0)))
    print(f"Five outcomes over one: {seconds:.2f} times the time, {rounds:.2f} times the rounds")


if __name__ == "__main__":
    main(int(sys.argv[1]))
