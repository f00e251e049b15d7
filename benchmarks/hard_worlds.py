"""Worlds with what medicine has: cut-offs, skewed values, codes, gaps and clusters.

Each function takes a `seed`, and gives three sites drawn at random from one population. Unless it
says otherwise, covariates and noise are standard normal.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit, ndtr

from benchmarks.worlds import TEST_ROWS, Sample, World, _observe, continuous
from causalrff.common.records import Array

SITES = 3

Surfaces = Callable[[Array], tuple[Array, Array, Array | float]]
"""From covariates, one in each row: the logit of treatment, the untreated mean and the effect."""


def _drawn(
    random: np.random.Generator, rows: int, inputs: int, surfaces: Surfaces, effect: float
) -> World:
    def draw(count: int) -> Sample:
        x = random.standard_normal((count, inputs))
        logit, baseline, effects = surfaces(x.T)
        return _observe(random, x, logit, baseline, baseline + effects)

    sites = [draw(len(part)) for part in np.array_split(range(rows), SITES)]
    return World(sites, draw(TEST_ROWS), continuous(inputs), population_effect=float(effect))


def recorded_as(world: World, record: Callable[[Array], Array]) -> World:
    """The `world` in which a study sees only `record(covariates)`."""
    *sites, test = (
        replace(each, covariates=record(each.covariates)) for each in (*world.sites, world.test)
    )
    return replace(world, sites=sites, test=test)


def steps(seed: int) -> World:
    """A step that confounds, a kink, and a step in the effect."""

    def surfaces(x: Array) -> tuple[Array, Array, Array]:
        a = x[1] > 0.5
        return 0.6 * x[0] + 1.2 * a - 0.4, x[0] + 2 * a + abs(x[2]), 1 + 1.5 * (x[3] > 0)

    return _drawn(np.random.default_rng([seed, 20]), 15_000, 6, surfaces, 1.75)


def rules(seed: int) -> World:
    """Three rules that confound, among fifty covariates."""

    def surfaces(x: Array) -> tuple[Array, Array, Array]:
        a, b, c = 1.0 * (x[0] > 0.5), 1.0 * (x[1] > 0) * (x[2] > 0), 1.0 * (abs(x[3]) > 1)
        return 1.2 * (a + b + c - 1), 2 * (a + b + c) + x[5] * x[6], 0.5 + 2 * a * (x[4] > 0) - b

    return _drawn(np.random.default_rng([seed, 21]), 3000, 50, surfaces, 0.25 + ndtr(-0.5))


def product(seed: int) -> World:
    """The sign of a product confounds, and neither factor shows it alone."""

    def surfaces(x: Array) -> tuple[Array, Array, float]:
        u = np.sign(x[0] * x[1])
        return 0.8 * u, u + x[2], 1.0

    return _drawn(np.random.default_rng([seed, 22]), 3000, 20, surfaces, 1.0)


def cutoffs(seed: int) -> World:
    """Strong cut-offs at values that no rounded knot is likely to hit."""

    def surfaces(x: Array) -> tuple[Array, Array, Array]:
        a, b = 1.0 * (x[0] > 0.437), 1.0 * (x[1] < -0.813)
        c = 1.0 * (x[2] > -0.291) * (x[3] < 0.668)
        return 2 * a + 1.5 * b - 1.5 * c - 0.4, 4 * a + 3 * b - 3 * c + 0.5 * x[4], 1 + a

    return _drawn(np.random.default_rng([seed, 23]), 3000, 10, surfaces, 1 + ndtr(-0.437))


def _linear(x: Array) -> tuple[Array, Array]:
    return 0.8 * x[0] + 0.4 * x[1], 1.5 * x[0] + x[1] + 0.5 * x[2]


def plain(seed: int) -> World:
    """Linear confounding. The worlds that spoil it start from the same rows at the same seed."""
    return _drawn(np.random.default_rng([seed, 24]), 1500, 5, lambda x: (*_linear(x), 1.0), 1.0)


def skewed(seed: int) -> World:
    """Plain, with both confounders recorded as exp(2.5x)."""
    return recorded_as(plain(seed), lambda x: np.hstack([np.exp(2.5 * x[:, :2]), x[:, 2:]]))


def _overwritten(world: World, rows: Array, value: float) -> World:
    """`value` in the first covariate of `rows`, which count through the sites in order."""
    covariates = np.vstack([site.covariates for site in world.sites])
    covariates[rows, 0] = value
    parts = zip(world.sites, np.array_split(covariates, SITES), strict=True)
    return replace(world, sites=[replace(site, covariates=part) for site, part in parts])


def codes(seed: int) -> World:
    """Plain, with 9999 in 15 cells of the main confounder."""
    rows = np.random.default_rng([seed, 25]).choice(1500, 15, replace=False)
    return _overwritten(plain(seed), rows, 9999)


def gaps(seed: int) -> World:
    """Plain, with the main confounder missing at random in 30% of rows."""
    return _overwritten(plain(seed), np.random.default_rng([seed, 26]).random(1500) < 0.3, np.nan)


def site_gap(seed: int) -> World:
    """Plain, with the main confounder missing in all of the last site."""
    return _overwritten(plain(seed), np.arange(1000, 1500), np.nan)


def lost_outcomes(seed: int) -> World:
    """The patients who gain most, and the treated, most often lack an outcome."""
    random = np.random.default_rng([seed, 27])
    world = _drawn(random, 2400, 5, lambda x: (*_linear(x), 1 + x[2]), 1.0)

    def followed(site: Sample) -> Sample:
        chance = expit(1.5 * site.covariates[:, 2] + 0.6 * site.treatment - 1.2)
        lost = random.random(len(chance)) < chance
        return replace(site, outcome=np.where(lost, np.nan, site.outcome))

    return replace(world, sites=[followed(site) for site in world.sites])


def wards(seed: int, stated: bool = True) -> World:
    """Thirty wards of 30 to 70 patients, of which each site treats a random five in its ten.

    A ward has its own case mix, and adds its own level, with a standard deviation of 0.5, to its
    patients' outcomes. The plan gives the probability of treatment if it is `stated`.
    """
    random = np.random.default_rng([seed, 28])

    def draw() -> tuple[Sample, Array]:
        ward = np.repeat(np.arange(10), random.integers(30, 71, 10))
        x = random.standard_normal((len(ward), 5)) + 0.3 * random.standard_normal((10, 5))[ward]
        treatment = random.permutation([0.0, 1.0] * 5)[ward]
        baseline = _linear(x.T)[1]
        noise = 0.5 * random.standard_normal(10)[ward] + random.standard_normal(len(ward))
        return Sample(x, treatment, baseline + treatment + noise, baseline, baseline + 1), ward

    sites, clusters = map(list, zip(*(draw() for _ in range(SITES)), strict=True))
    treatment = {"column": "w"} | ({"probability": 0.5} if stated else {})
    plan = {"cluster": "ward", "treatment": treatment}
    return World(sites, draw()[0], continuous(5), clusters=clusters, plan=plan)


def kang_schafer(seed: int) -> World:
    """Kang and Schafer's (2007) 1,000 rows, with an effect of 10 for everybody.

    Both models are linear in four normal covariates, of which a study sees only transforms.
    """

    def surfaces(z: Array) -> tuple[Array, Array, float]:
        return [-1, 0.5, -0.25, -0.1] @ z, 210 + [27.4, 13.7, 13.7, 13.7] @ z, 10.0

    def record(covariates: Array) -> Array:
        a, b, c, d = covariates.T
        seen = np.exp(a / 2), b / (1 + np.exp(a)) + 10, (a * c / 25 + 0.6) ** 3, (b + d + 20) ** 2
        return np.column_stack(seen)

    return recorded_as(_drawn(np.random.default_rng([seed, 29]), 1000, 4, surfaces, 10.0), record)
