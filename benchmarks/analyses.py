"""Sensitivity analyses against known truths.

Usage: python -m benchmarks.analyses STUDIES
"""

import sys

import numpy as np
from scipy.special import expit

from benchmarks.further_outcomes import plan, summary
from causalrff.common.results import Results
from causalrff.common.study.cohort import Cohort
from causalrff.simulation.memory import run_cohorts

ANALYSES = [
    {"name": "older", "eligibility": {"age": {"min": 0}}},
    {"name": "without weight", "covariates": ["age", "smoker"]},
    {"name": "the treated", "estimand": "att"},
]


def truths() -> list[float]:
    """Those of the `ANALYSES`, where the effect is 1 + age."""
    age, mass = np.polynomial.hermite_e.hermegauss(40)
    return [1 + (2 / np.pi) ** 0.5, 1.0, 1 + np.average(age, weights=mass * expit(0.7 * age))]


def hospitals(seed: int, rows: int = 200) -> dict[str, Cohort]:
    """Three of so many `rows`, from a `seed`. Age confounds, and is standardised."""
    random = np.random.default_rng(seed)

    def site() -> Cohort:
        (age, weight), smoker = random.standard_normal((2, rows)), random.random(rows) < 0.3
        drug = (random.random(rows) < expit(0.7 * age)) * 1.0
        score = random.normal(age + 0.5 * (weight + smoker) + drug * (1 + age))
        return Cohort(np.column_stack([age, smoker, weight]), drug, score, (0,))

    return {name: site() for name in "abc"}


def main(studies: int) -> None:
    """Print each one's bias and coverage, over so many `studies`."""
    study = plan(False, 0, analyses=ANALYSES)
    found: list[Results] = [run_cohorts(study, hospitals(1000 + at))[0] for at in range(studies)]
    for at, (analysis, truth) in enumerate(zip(ANALYSES, truths(), strict=True)):
        bias, coverage = summary([each.analyses[at].effect for each in found], truth)
        print(f"{analysis['name']}: bias {bias:+.2f} standard errors, coverage {coverage:.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
