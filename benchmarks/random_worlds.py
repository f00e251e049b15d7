"""Families of worlds, from which each seed draws new surfaces as well as new patients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtr

from benchmarks.hard_worlds import recorded_as
from benchmarks.worlds import TEST_ROWS, Sample, World, _observe, continuous, family_world
from causalrff.common.records import Array

INPUTS = 6
SUBGROUP = "x06"
POPULATION_ROWS = 40_000  # a site, from which its true averages are taken

Term = Callable[[Array], Array]


def _rule(random: np.random.Generator) -> Term:
    """A step at a random cut, or two steps together, less its mean."""
    factors = random.integers(1, 3)
    columns, signs = random.choice(INPUTS, factors, replace=False), random.choice([-1, 1], factors)
    cuts = random.uniform(-1, 1, factors) - 0.5 * (factors - 1)
    share = np.prod(ndtr(-cuts))
    return lambda x: 2 * (np.all(signs * x[:, columns] > cuts, axis=1) - share)


def _product(random: np.random.Generator) -> Term:
    """Two covariates multiplied, each as itself or as its sign."""
    columns, signed = random.choice(INPUTS, 2, replace=False), random.random(2) < 0.5
    return lambda x: np.prod(np.where(signed, np.sign(x[:, columns]), x[:, columns]), axis=1)


def _of_terms(
    term: Callable[[np.random.Generator], Term], design: "Design", seed: int, rows: int
) -> World:
    """Three terms and a slope confound. The effect follows one of those terms, and a fourth."""
    random = np.random.default_rng([seed, 40])
    terms = [term(random) for _ in range(4)]
    weights = random.choice([-1, 1], 3) * random.uniform(0.5, 1, 3)
    slopes = random.standard_normal(INPUTS) / np.sqrt(INPUTS)

    def draw(count: int) -> Sample:
        x = random.standard_normal((count, INPUTS))
        values = np.column_stack([each(x) for each in terms])
        baseline = values[:, :3] @ weights + 0.5 * x @ slopes
        effect = 1 + 0.4 * design.heterogeneity * (values[:, 0] + values[:, 3])
        # A product has long tails, which would leave some patients no chance of one arm.
        logit = design.confounding * 2 * np.tanh(0.3 * baseline)
        return _observe(random, x, logit, baseline, baseline + effect, design.binary)

    sites = [draw(rows) for _ in design.families]
    kind = "binary" if design.binary else "continuous"
    return World(sites, draw(TEST_ROWS), continuous(INPUTS), kind)


def _smooth(design: "Design", seed: int, rows: int) -> World:
    settings = {key: vars(design)[key] for key in ("binary", "confounding", "heterogeneity")}
    return family_world(seed, [rows] * len(design.families), design.families, **settings)


def _skewed(design: "Design", seed: int, rows: int) -> World:
    """Smooth, with each covariate recorded on a log-normal scale, skewed to the left or right."""
    random = np.random.default_rng([seed, 41])
    skew = random.choice([-1, 1], INPUTS) * random.uniform(0.5, 2.5, INPUTS)
    return recorded_as(_smooth(design, seed, rows), lambda x: np.expm1(skew * x) / skew)


SURFACES = {
    "smooth": _smooth,
    "rules": partial(_of_terms, _rule),
    "products": partial(_of_terms, _product),
    "skewed": _skewed,
}


@dataclass(frozen=True)
class Design:
    surface: str
    rows: int  # a site
    families: tuple[int, ...]  # of each site; only smooth and skewed surfaces differ by family
    binary: bool = False
    confounding: float = 1.0  # the factor on the propensity's logit; at 0 it is a trial
    heterogeneity: float = 1.0

    @property
    def label(self) -> str:
        unlike = " unlike" if len(set(self.families)) > 1 else ""
        remarks = {
            "binary": self.binary,
            "logit doubled": self.confounding == 2,
            "trial": not self.confounding,
            "one effect for all": not self.heterogeneity,
        }
        size = f"{len(self.families)} × {self.rows:,}{unlike}"
        return ", ".join([self.surface.title(), size, *filter(remarks.get, remarks)])

    def world(self, seed: int) -> World:
        """The study that the `seed` draws."""
        effect = np.mean([site.effect for site in self.population(seed)])
        treatment = {"column": "w"} | ({} if self.confounding else {"probability": 0.5})
        plan = {"subgroups": [SUBGROUP], "treatment": treatment}
        return replace(self._drawn(seed, self.rows), plan=plan, population_effect=float(effect))

    def population(self, seed: int) -> list[Sample]:
        """Many more patients of each site. The `seed` alone fixes the surfaces."""
        return self._drawn(seed, POPULATION_ROWS).sites

    def _drawn(self, seed: int, rows: int) -> World:
        """With a subgroup of three or four patients in ten, by their first covariate."""
        world = SURFACES[self.surface](self, seed, rows)
        world = recorded_as(world, lambda x: np.column_stack([x, x[:, 0] > 0.25]))
        return replace(world, covariates=[*world.covariates, {"type": "binary"}])


_SMALL, _UNLIKE = Design("smooth", 100, (0,) * 5), Design("smooth", 1000, (0, 1, 2))
_CONTINUOUS = {
    "small": _SMALL,
    "unlike": _UNLIKE,
    "small-strong": replace(_SMALL, confounding=2.0),
    "unlike-strong": replace(_UNLIKE, confounding=2.0),
    **{surface: Design(surface, 500, (0,) * 3) for surface in ("rules", "products", "skewed")},
}
DESIGNS = {
    **{f"random-{name}": design for name, design in _CONTINUOUS.items()},
    **{f"binary-{name}": replace(design, binary=True) for name, design in _CONTINUOUS.items()},
    "random-constant": replace(_SMALL, heterogeneity=0.0),
    "random-trial": replace(_UNLIKE, heterogeneity=0.0, confounding=0.0),
}
