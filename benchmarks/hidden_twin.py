"""Bounds for a hidden confounder, where one truly is the twin of a covariate.

Usage: python -m benchmarks.hidden_twin STUDIES
"""

import sys

import numpy as np
from scipy.special import expit

from causalrff.common.records import Array
from causalrff.common.results import Results
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.simulation.memory import run_cohorts


def twin_study(seed: int, rows: int = 200, estimand: str = "ate") -> Results:
    """The results for an `estimand` at three sites of so many `rows`, from a `seed`.

    The effect is 1. Given the covariate "alike", "twin" acts just as the hidden confounder does.
    Neither "alike", which shares half of its variance, nor "idle" causes anything.
    """
    names, random = ("alike", "idle", "twin"), np.random.default_rng(seed)

    def site() -> Cohort:
        alike, idle, own, hidden = random.standard_normal((4, rows))
        twin = alike + own
        drug = (random.random(rows) < expit(0.5 * (twin + hidden))) * 1.0
        outcome = random.normal(drug + 0.8 * (twin + hidden))
        return Cohort(np.column_stack([alike, idle, twin]), drug, outcome, (0,))

    plan = {
        "name": "a hidden twin",
        "confounding": "measured",
        "estimand": estimand,
        "benchmarks": ["idle", "twin"],
        "treatment": {"column": "drug"},
        "outcome": {"column": "score", "type": "continuous"},
        "covariates": {name: {"type": "continuous"} for name in names},
        "model": {"frequencies": 16},
    }
    return run_cohorts(Study.model_validate(plan), {name: site() for name in "abc"})[0]


def true_bound(estimand: str = "ate") -> float:
    """The bound for an `estimand` that knowing the hidden confounder would give, by quadrature."""
    hidden, mass = np.polynomial.hermite_e.hermegauss(40)
    mass = mass / mass.sum()
    long = expit(0.5 * (2**0.5 * hidden[:, None] + hidden))  # (twin, hidden)
    short = np.broadcast_to((long @ mass)[:, None], long.shape)

    def squared_weights(treated: Array) -> float:
        squares = (
            1 / (treated * (1 - treated)) if estimand == "ate" else 4 * treated / (1 - treated)
        )
        return float(mass @ squares @ mass)

    # The hidden confounder's variance is 1, less what a patient's arm says of it.
    said = sum(mass @ ((arm @ (mass * hidden)) ** 2 / (arm @ mass)) for arm in (long, 1 - long))
    return float(0.8 * np.sqrt((1 - said) * (squared_weights(long) - squared_weights(short))))


def main(studies: int) -> None:
    """Print the true bias, the bounds and the coverage, over so many `studies`."""
    lines = []
    for found in map(twin_study, range(1000, 1000 + studies)):
        effect, (idle, twin) = found.effects["doubly_robust"], found.confounder_bounds
        ends = effect.ci_low, effect.ci_high, twin.ci_low, twin.ci_high
        lines.append([effect.estimate, effect.std_error, twin.bias, idle.bias, *ends])
    estimate, error, bound, none, low, high, wide_low, wide_high = np.array(lines, float).T
    print(f"True bias {estimate.mean() - 1:.3f}, standard error {error.mean():.3f}")
    print(f"True bound {true_bound():.3f}")
    print(f"Bound for the twin {bound.mean():.3f}, and for an idle covariate {none.mean():.3f}")
    print(f"Coverage {np.mean((low <= 1) & (high >= 1)):.1%}")
    print(f"Coverage with the bound {np.mean((wide_low <= 1) & (wide_high >= 1)):.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
