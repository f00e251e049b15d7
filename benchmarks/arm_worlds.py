"""Generated federations with several arms, whose true means are known."""

from dataclasses import dataclass, replace
from functools import cache
from math import log
from typing import Any

import numpy as np
from scipy.special import expit, logit, ndtri
from scipy.stats import qmc

from benchmarks.question_worlds import beside
from benchmarks.store import Figures
from causalrff.api import Result
from causalrff.client.site.policy import Policy
from causalrff.common.records import Array
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.simulation.memory import run_cohorts

LABELS = "none", "low", "high", "weekly", "depot", "patch"
COVARIATES, HORIZON = 4, 365.0
_SHIFTS = np.array([0, -0.4, -1.0, 0.5, 0, -0.6])  # each arm's mean effect on the score
_SLOPES = np.array([0, 0.2, -0.4, 0.3, 0, 0.4])  # and how that changes with x₀ + x₂


@dataclass(frozen=True)
class Doses:
    """x is standard normal, and the sicker a patient the later the arm.

    The arms follow an ordered logit, so no arm's odds against the reference are linear in x.
    """

    outcome: str = "continuous"
    arms: int = 3
    selection: float = 0.9  # the slope of that logit on x₀, and twice that on x₁
    lost: bool = False  # whether about a sixth lack the outcome, by x₂ and the arm
    further: bool = False  # whether it has a secondary event, and a sensitivity analysis

    def propensity(self, x: Array) -> Array:
        """(rows, arms)"""
        cuts = logit(np.arange(self.arms + 1) / self.arms)
        return np.diff(expit(cuts - self.selection * (x[:, :1] + x[:, 1:2] / 2)), axis=1)

    def scores(self, x: Array) -> Array:
        """(rows, arms): the mean, the logit of the risk, or the log of the hazard."""
        baseline = 0.8 * x[:, :1] + 0.4 * x[:, 1:2] + 0.4 * np.sin(2 * x[:, 3:])
        return baseline + (_SHIFTS + _SLOPES * (x[:, :1] + x[:, 2:3]))[:, : self.arms]

    def means(self, x: Array) -> Array:
        """(rows, arms): the true mean outcome, or the risk by the horizon."""
        if self.outcome == "survival":
            return -np.expm1(-0.7 * np.exp(self.scores(x)))
        return expit(self.scores(x)) if self.outcome == "binary" else self.scores(x)

    def truths(self, estimand: str = "ate") -> Array:
        """(other arms,): each one's effect for an `estimand`."""
        x = _population()
        chances = self.propensity(x)
        weights = {"atc": chances[:, 0], "ato": 1 / np.sum(1 / chances, axis=1)}.get(estimand)
        means = np.average(self.means(x), axis=0, weights=weights)
        return means[1:] - means[0]

    def site(self, random: np.random.Generator, rows: int) -> Cohort:
        x = random.standard_normal((rows, COVARIATES))
        arm = np.sum(random.random((rows, 1)) > self.propensity(x).cumsum(axis=1)[:, :-1], axis=1)
        score, time = self.scores(x)[np.arange(rows), arm], None
        outcome = random.normal(score)
        if self.outcome == "binary":
            outcome = (random.random(rows) < expit(score)) * 1.0
        if self.outcome == "survival":
            event = random.exponential(size=rows) / (0.7 * np.exp(score))
            leaving = random.exponential(size=rows) / (0.3 * np.exp(0.4 * x[:, 0] + 0.2 * arm))
            outcome, time = (event < leaving) * 1.0, HORIZON * np.minimum(event, leaving)
        if self.lost:
            outcome[random.random(rows) < expit(x[:, 2] + 0.3 * arm - 2.2)] = np.nan
        cohort = Cohort(x, arm * 1.0, outcome, (0,), time=time)
        if not self.further:
            return cohort
        event = Cohort(x[:, :0], cohort.treatment, (random.random(rows) < expit(score)) * 1.0, (0,))
        return replace(cohort, further=(event,))

    def draw(self, seed: int, rows: int = 300) -> dict[str, Cohort]:
        """Three sites of so many `rows`, from this `seed`."""
        random = np.random.default_rng([seed, 15])
        return {name: self.site(random, rows) for name in "abc"}

    def study(self, **keys: Any) -> Study:
        """With any further `keys` of a study file."""
        timed = {"time": "days", "horizon": HORIZON} if self.outcome == "survival" else {}
        plan = {
            "name": "doses",
            "confounding": "measured",
            "treatment": {"column": "dose", "arms": LABELS[: self.arms]},
            "outcome": {"column": "y", "type": self.outcome, **timed},
            "covariates": {f"x{at}": {"type": "continuous"} for at in range(COVARIATES)},
            "model": {"frequencies": 16},
        }
        if self.further:
            plan["secondary"] = [{"name": "event", "column": "event", "type": "binary"}]
            plan["analyses"] = [{"name": "confounders", "covariates": ["x0", "x1"]}]
        return Study.model_validate(plan | keys)

    def fit(self, sites: dict[str, Cohort], policy: Policy | None = None, **keys: Any) -> Result:
        """The study of these `sites` under a `policy`, with any further `keys` in its plan."""
        return Result(*run_cohorts(self.study(**keys), sites, policy))


@cache
def _population() -> Array:
    return ndtri(qmc.Sobol(COVARIATES, seed=0).random_base2(16))


# Each with its rows at a site, and its estimand.
WORLDS = {
    "Continuous": (Doses(further=True), 300, "ate"),
    "Binary, with missing outcomes": (Doses("binary", lost=True), 300, "ate"),
    "Survival": (Doses("survival"), 300, "ate"),
    "`ato`, with poor overlap": (Doses(selection=2.0), 300, "ato"),
    "Six arms": (Doses(arms=6), 400, "ate"),
}


def compared(world: str, seed: int) -> Figures:
    """Each comparison beside its truth, in the study that a `seed` draws of one of the `WORLDS`."""
    doses, rows, estimand = WORLDS[world]
    result = doses.fit(doses.draw(seed, rows), estimand=estimand)
    truths = doses.truths(estimand).tolist()
    found = {c.arm: beside(c.effect, t) for c, t in zip(result.comparisons, truths, strict=True)}
    if doses.further:
        last, risks = result.comparisons[-1], expit(doses.scores(_population())).mean(axis=0)
        event, arm = last.secondary[0], last.arm
        ratio = event.risk_ratio.model_dump(include={"estimate", "ci_low", "ci_high"})
        logarithm = event.risk_ratio.model_copy(update={k: log(v) for k, v in ratio.items()})
        found |= {
            f"{arm}, in an analysis with two covariates": beside(
                last.analyses[0].effect, truths[-1]
            ),
            f"{arm}, on a secondary event": beside(event.effect, float(risks[-1] - risks[0])),
            f"{arm}, that event's risk ratio": beside(logarithm, log(risks[-1] / risks[0])),
        }
    return found
