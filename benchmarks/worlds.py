"""Generated federations whose true effects are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from causalrff.api import Result
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.simulation.memory import run_cohorts

TEST_ROWS = 500
# Lower seeds are for tests, and for choosing constants. Every reported figure starts at this one.
REPORTING_SEED = 1000
COVERAGE_SEED = 2000  # the first for coverage, since those below it shaped the allowance for bias


@dataclass(frozen=True)
class Sample:
    """Patients, with each one's true mean outcome under both arms."""

    covariates: Array
    treatment: Array
    outcome: Array  # NaN where it is missing
    control: Array
    treated: Array

    @property
    def effect(self) -> Array:
        return self.treated - self.control

    def __getitem__(self, rows: slice | Array) -> "Sample":
        return Sample(*(values[rows] for values in vars(self).values()))


@dataclass(frozen=True)
class World:
    sites: list[Sample]
    test: Sample  # new patients of the first site
    covariates: list[dict[str, Any]]  # as a study file declares them
    outcome_type: str = "continuous"
    clusters: list[Array] | None = None  # for each site, its rows' codes from 0
    confounding: str = "measured"
    plan: dict[str, Any] = field(default_factory=dict)  # further keys of its study file
    population_effect: float | None = None  # NaN if nobody knows it

    @property
    def names(self) -> list[str]:
        return [f"site{index:03}" for index in range(len(self.sites))]

    @property
    def average_effect(self) -> float:
        return float(np.concatenate([site.effect for site in self.sites]).mean())

    @property
    def truth(self) -> float:
        """What an interval should hold: the population's effect, or else that of these rows."""
        return self.average_effect if self.population_effect is None else self.population_effect

    def study(self, confounding: str | None = None, **keys: Any) -> Study:
        """`keys` are those of a study file. Roles are declared under `latent` alone."""
        confounding = confounding or self.confounding
        digits = max(len(str(len(self.covariates) - 1)), 2)  # a plan sorts its covariates
        covariates = {
            f"x{index:0{digits}}": {
                k: v for k, v in kind.items() if k != "role" or confounding == "latent"
            }
            for index, kind in enumerate(self.covariates)
        }
        plan = {
            "name": "world",
            "confounding": confounding,
            "treatment": {"column": "w"},
            "outcome": {"column": "y", "type": self.outcome_type},
            "covariates": covariates,
        }
        return Study.model_validate(plan | self.plan | keys)

    def cohorts(self, study: Study | None = None) -> dict[str, Cohort]:
        """Each site's rows, none excluded for any reason of the `study` (by default, `study()`)."""
        excluded = (0,) * len((study or self.study()).exclusion_reasons)
        clusters = self.clusters or [None] * len(self.sites)
        return {
            name: Cohort(site.covariates, site.treatment, site.outcome, excluded, cluster)
            for name, site, cluster in zip(self.names, self.sites, clusters, strict=True)
        }

    def fit(self, confounding: str | None = None, **keys: Any) -> Result:
        study = self.study(confounding, **keys)
        return Result(*run_cohorts(study, self.cohorts(study)))

    def predicted_effects(self, result: Result) -> Array:
        with threadpool_limits(1):
            return result.model.predict(self.test.covariates, self.names[0]).effect

    def root_pehe(self, result: Result) -> float:
        return float(np.sqrt(np.mean((self.predicted_effects(result) - self.test.effect) ** 2)))


def continuous(count: int, **keys: str) -> list[dict[str, Any]]:
    return [{"type": "continuous", **keys}] * count


def _observe(
    random: np.random.Generator,
    covariates: Array,
    logit: Array,
    control: Array,
    treated: Array,
    binary: bool = False,
) -> Sample:
    """Assign treatment by `logit`. For a binary outcome, `control` and `treated` are logits."""
    count = len(covariates)
    treatment = (random.random(count) < sigmoid(logit)).astype(float)
    if binary:
        control, treated = sigmoid(control), sigmoid(treated)
    mean = np.where(treatment == 1, treated, control)
    outcome = random.random(count) < mean if binary else mean + random.standard_normal(count)
    return Sample(covariates, treatment, outcome.astype(float), control, treated)


def family_world(
    seed: int,
    rows: Sequence[int],
    families: Sequence[int],
    *,
    inputs: int = 6,
    binary: bool = False,
    confounding: float = 1.0,
    heterogeneity: float = 1.0,
    correlation: float = 0.0,
) -> World:
    """Sites of one family share their baseline, effect and propensity; all confounders are seen."""
    random = np.random.default_rng([seed, 1])
    directions = random.standard_normal((max(families) + 1, 4, inputs)) / np.sqrt(inputs)
    levels = random.standard_normal(max(families) + 1)

    def draw(count: int, family: int) -> Sample:
        x = _correlated(random, count, inputs, correlation)
        a, b, c, e = directions[family] @ x.T
        baseline = levels[family] + 1.5 * a + np.sin(1.5 * b)
        effect = 1 + heterogeneity * (c + 0.5 * np.cos(1.5 * e))
        logit = confounding * (0.8 * a + 0.4 * np.sin(1.5 * b))
        return _observe(random, x, logit, baseline, baseline + effect, binary)

    sites = [draw(count, family) for count, family in zip(rows, families, strict=True)]
    kind = "binary" if binary else "continuous"
    return World(sites, draw(TEST_ROWS, families[0]), continuous(inputs), kind)


FAMILY_WORLDS: dict[str, tuple[list[int], list[int]]] = {
    "5 sites of 60 rows, one family": ([60] * 5, [0] * 5),
    "6 sites of 150 rows, two families": ([150] * 6, [0, 0, 0, 1, 1, 1]),
    "5 sites of 100 rows, five families": ([100] * 5, [0, 1, 2, 3, 4]),
    "60 rows beside 1,500 of its family": ([60, 1500], [0, 0]),
    "100 rows beside 1,500 of another family": ([100, 1500], [0, 1]),
}


def proxy_world(
    seed: int, rows: Sequence[int] = (1000,) * 3, *, confounders: int = 0, binary: bool = False
) -> World:
    """A hidden z with six noisy proxies, and any number of correlated measured confounders."""
    random = np.random.default_rng([seed, 2])
    loadings = random.uniform(0.7, 1.3, 6)
    on_z, shared, on_outcome = random.standard_normal((3, confounders)) / max(confounders, 1) ** 0.5

    def draw(count: int) -> Sample:
        c = _correlated(random, count, confounders, 0.5)
        z = 0.5 * c @ on_z + random.standard_normal(count)
        proxies = np.outer(z, loadings) + 1.5 * random.standard_normal((count, 6))
        baseline = 2 * z + 1.5 * c @ shared + np.sin(c @ on_outcome)
        logit = 1.5 * z + 0.8 * c @ shared
        return _observe(random, np.hstack([proxies, c]), logit, baseline, baseline + 1, binary)

    return _world(draw, rows, continuous(6) + continuous(confounders, role="confounder"), binary)


def shift_world(seed: int, shift: float, sources: int = 5, rows: int = 100) -> World:
    """z is one of five classes, with thirty binary proxies. The last three sites are shifted."""
    random = np.random.default_rng([seed, 3])
    chances = np.array([0.11, 0.17, 0.34, 0.26, 0.12])
    loadings = random.normal(0, 2**0.5, (6, 30))
    proxy_rates = sigmoid(loadings[0] + loadings[1:])
    logits, control, treated = random.normal(0, 2**0.5, (3, 5))

    def draw(count: int, delta: float) -> Sample:
        z = random.choice(5, count, p=chances)
        x = (random.random((count, 30)) < proxy_rates[z]).astype(float)
        means = np.logaddexp(0, [0.9 + control + delta, 7.9 + treated + delta])
        seen = _observe(random, x, logits[z] + delta, *means[:, z])
        # The truth is the effect given x, so z is averaged out by its posterior.
        posterior = chances * np.exp(x @ np.log(proxy_rates.T) + (1 - x) @ np.log1p(-proxy_rates.T))
        posterior /= posterior.sum(axis=1, keepdims=True)
        return Sample(x, seen.treatment, seen.outcome, *(means @ posterior.T))

    test = draw(TEST_ROWS, 0)
    sites = [draw(rows, shift if index >= 2 else 0) for index in range(sources)]
    return World(sites, test, [{"type": "binary"}] * 30)


def _world(
    draw: Callable[[int], Sample], rows: Sequence[int], kinds: list[dict[str, Any]], binary: bool
) -> World:
    sites = [draw(count) for count in rows]
    return World(sites, draw(TEST_ROWS), kinds, "binary" if binary else "continuous")


def _correlated(random: np.random.Generator, count: int, inputs: int, correlation: float) -> Array:
    own, common = random.standard_normal((count, inputs)), random.standard_normal((count, 1))
    return np.sqrt(1 - correlation) * own + np.sqrt(correlation) * common
