"""Generated federations with times to an event, whose true curves are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from causalrff.api import Result
from causalrff.client.site.policy import Policy
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED, COMPETING, EVENT, Cohort
from causalrff.common.study.plan import Study
from causalrff.simulation.memory import run_cohorts

HORIZON, COVARIATES = 365.0, 5
Surface = Callable[[Array], Array]  # of (covariates, rows)
_GRID = np.linspace(0, 1, 201) ** 2  # closer together where a Weibull hazard is steep


@dataclass(frozen=True)
class SurvivalWorld:
    """Weibull hazards on normal covariates. A rate is a cumulative hazard by the horizon."""

    baseline: Surface = lambda x: 0.7 * x[0] + 0.4 * x[1] + 0.3 * np.abs(x[2]) - 0.8
    effect: Surface = lambda x: -0.3 + 0.25 * x[1]  # the log hazard ratio by the horizon
    shapes: tuple[float, float] = (1.4, 0.8)  # the treated do worse at first, and better later
    logit: Surface = lambda x: 0.7 * x[0] + 0.4 * x[2]
    competing: float = 0.0  # its rate
    censoring: float = 0.35  # its rate, which varies with two covariates, the arm and the site

    def draw(self, seed: int, rows: Sequence[int]) -> dict[str, Cohort]:
        """Sites of so many `rows`, from this `seed`."""
        random, found = np.random.default_rng([seed, 14]), {}
        for site, count in enumerate(rows):
            x = random.standard_normal((COVARIATES, count))
            arm = (random.random(count) < sigmoid(self.logit(x))).astype(int)
            leaving = self.censoring * np.exp(
                0.4 * x[0] - 0.3 * x[3] + 0.3 * arm + 0.3 * (site % 3 - 1)
            )
            times = random.exponential(size=(3, count))
            times[CENSORED] /= leaving + 1e-300
            times[EVENT] = (times[EVENT] / self._event(x, arm)) ** (1 / np.array(self.shapes)[arm])
            times[COMPETING] /= self._competing(x, arm) + 1e-300
            status, time = times.argmin(axis=0).astype(float), HORIZON * times.min(axis=0)
            found[f"site{site:03}"] = Cohort(x.T, arm.astype(float), status, (0,), time=time)
        return found

    def study(self, **keys: Any) -> Study:
        """With any further `keys` of a study file."""
        outcome = {"column": "y", "type": "survival", "time": "days", "horizon": HORIZON}
        outcome["competing"] = ["2"] * bool(self.competing)
        covariates = {f"x{at}": {"type": "continuous"} for at in range(COVARIATES)}
        plan = {"name": "world", "treatment": {"column": "w"}, "outcome": outcome}
        return Study.model_validate(
            plan | {"confounding": "measured", "covariates": covariates} | keys
        )

    def fit(self, cohorts: dict[str, Cohort], policy: Policy | None = None, **keys: Any) -> Result:
        """The study of these `cohorts` under a `policy`, with any further `keys` in its plan."""
        study = self.study(**keys)
        none = (0,) * len(study.exclusion_reasons)
        cohorts = {site: replace(each, excluded=none) for site, each in cohorts.items()}
        return Result(*run_cohorts(study, cohorts, policy))

    def risks(self, covariates: Array, time: float = HORIZON) -> Array:
        """(arms, rows, points): the true risks at these `covariates`, on a grid up to `time`."""
        x, grid, found = covariates.T, _GRID * time / HORIZON, []
        for arm, shape in enumerate(self.shapes):
            event = np.outer(self._event(x, arm), grid**shape)
            total = event + np.outer(self._competing(x, arm), grid)
            steps = -np.diff(np.exp(-total)) * np.diff(event) / np.diff(total)
            found.append(np.cumsum(np.pad(steps, [(0, 0), (1, 0)]), axis=1))
        return np.array(found)

    def curves(self, times: Sequence[float]) -> Array:
        """(arms, times): the population's risks by these `times`."""
        return np.array([np.interp(times, HORIZON * _GRID, arm) for arm in self._population])

    @property
    def risk_difference(self) -> float:
        return float(np.diff(self._population[:, -1])[0])

    @property
    def restricted_mean(self) -> float:
        """Treated minus control."""
        return float(-np.diff(np.trapezoid(self._population, HORIZON * _GRID))[0])

    @cached_property
    def _population(self) -> Array:
        points = qmc.Sobol(COVARIATES, seed=0).random_base2(13)
        return self.risks(ndtri(points)).mean(axis=1)

    def _event(self, x: Array, arm: Array | int) -> Array:
        return np.exp(self.baseline(x) + arm * self.effect(x))

    def _competing(self, x: Array, arm: Array | int) -> Array:
        return self.competing * np.exp(0.3 * x[0] + 0.4 * x[4] + 0.2 * arm)


def as_binary(cohorts: dict[str, Cohort]) -> dict[str, Cohort]:
    """The same `cohorts`, with whether the event was seen by the horizon for their outcome."""
    return {
        site: replace(
            each, outcome=1.0 * (each.outcome == EVENT) * (each.time <= HORIZON), time=None
        )
        for site, each in cohorts.items()
    }


BINARY = {"outcome": {"column": "y", "type": "binary"}}
TRIAL = {"treatment": {"column": "w", "probability": 0.5}}

_LINEAR = SurvivalWorld(
    baseline=lambda x: 0.7 * x[0] + 0.4 * x[1] - 0.3 * x[2] - 0.6,
    effect=lambda x: -0.4 + 0.4 * x[1] - 0.3 * x[3],
    shapes=(1.2, 1.2),
)
SURVIVAL_WORLDS = {
    "crossing": SurvivalWorld(),
    "competing": SurvivalWorld(competing=0.25),
    "uncensored": SurvivalWorld(censoring=0),
    "trial": SurvivalWorld(logit=lambda x: 0 * x[0]),
    "linear": _LINEAR,
    "curved": replace(
        _LINEAR,
        baseline=lambda x: 0.7 * x[0] + 0.6 * np.sin(1.5 * x[1]) + 0.6 * np.abs(x[2]) - 1.1,
        effect=lambda x: 0.2 - 0.9 * (x[0] > 0.5) - 0.5 * np.abs(x[3]),
    ),
}
