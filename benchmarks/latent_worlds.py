"""Worlds with a hidden confounder, each of which breaks one thing that the latent model assumes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.worlds import TEST_ROWS, Sample, World, continuous, proxy_world
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array

Curve = Callable[[Array], Array]


def hidden_world(
    seed: int,
    rows: Sequence[int] = (1000,) * 3,
    *,
    factors: int = 1,
    hidden: Curve = lambda z: z,
    logit: Curve = lambda z: 1.5 * z,
    baseline: Curve = lambda z: 2 * z,
    effect: Curve = np.ones_like,
    binary: bool = False,
) -> World:
    """Each of several `factors` has six proxies. Their sum drives treatment and outcome.

    `hidden` bends each normal factor. A test patient's truth is averaged over z given the proxies,
    which is exact only if `hidden` is left alone.
    """
    random = np.random.default_rng([seed, 7])
    loadings = np.kron(np.eye(factors), np.ones(6)) * random.uniform(0.7, 1.3, 6 * factors)

    def means(z: Array) -> Array:
        both = np.array([baseline(z), baseline(z) + effect(z)])
        return sigmoid(both) if binary else both

    def draw(count: int) -> Sample:
        each = hidden(random.standard_normal((count, factors)))
        x = each @ loadings + 1.5 * random.standard_normal((count, 6 * factors))
        z = each.sum(axis=1) / np.sqrt(factors)
        w = (random.random(count) < sigmoid(logit(z))).astype(float)
        mean = np.where(w == 1, *means(z)[::-1])
        y = random.random(count) < mean if binary else mean + random.standard_normal(count)
        return Sample(x, w, y.astype(float), *means(z))

    sites, test = [draw(count) for count in rows], draw(TEST_ROWS)
    variances = 1 / (1 + np.sum(loadings**2, axis=1) / 1.5**2)
    centre = test.covariates @ loadings.T @ variances / 1.5**2 / np.sqrt(factors)
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    control, treated = (
        means(centre[:, None] + np.sqrt(variances.mean()) * nodes) @ weights / weights.sum()
    )
    test = replace(test, control=control, treated=treated)
    return World(sites, test, continuous(6 * factors), "binary" if binary else "continuous")


def recorded_as(world: World, change: Curve, kinds: list[dict] | None = None) -> World:
    """The `world` with each table of covariates put through a `change`, and of these `kinds`."""
    *sites, test = (replace(s, covariates=change(s.covariates)) for s in [*world.sites, world.test])
    return replace(world, sites=sites, test=test, covariates=kinds or world.covariates)


def with_noise_levels(seed: int, world: World | None = None) -> World:
    """Three more covariates of 100 levels, which mean nothing."""
    world, random = world or proxy_world(seed), np.random.default_rng([seed, 8])
    kind = {"type": "categorical", "levels": [f"l{level}" for level in range(100)]}
    return recorded_as(
        world,
        lambda x: np.hstack([x, random.integers(0, 100, (len(x), 3))]),
        world.covariates + [kind] * 3,
    )


def with_gaps(seed: int) -> World:
    """Each proxy is missing in a fifth of the rows."""
    random = np.random.default_rng([seed, 9])
    return recorded_as(
        proxy_world(seed), lambda x: np.where(random.random(x.shape) < 0.2, np.nan, x)
    )


def with_lost_outcomes(seed: int) -> World:
    """About a third of the outcomes are missing, by arm and by the first proxy."""
    world, random = hidden_world(seed, effect=lambda z: 1 + z), np.random.default_rng([seed, 10])
    for site in world.sites:
        chance = sigmoid(0.5 * site.covariates[:, 0] + 0.6 * site.treatment - 1.2)
        site.outcome[random.random(len(chance)) < chance] = np.nan
    return world


def with_repeated_visits(seed: int) -> World:
    """Each patient has four rows, which differ only by a little noise in the outcome."""
    world, random = proxy_world(seed, (400,) * 3), np.random.default_rng([seed, 11])
    sites = [
        Sample(*(np.repeat(each, 4, axis=0) for each in vars(s).values())) for s in world.sites
    ]
    sites = [replace(s, outcome=s.outcome + 0.3 * random.standard_normal(1600)) for s in sites]
    return replace(world, sites=sites, clusters=[np.arange(1600) // 4] * 3)


def with_cut_offs(seed: int) -> World:
    """A measured confounder acts through a step, and on the proxies too."""
    random = np.random.default_rng([seed, 12])

    def draw(count: int) -> Sample:
        c, z = random.standard_normal((2, count))
        x = (z + 0.5 * c)[:, None] + 1.5 * random.standard_normal((count, 6))
        w = (random.random(count) < sigmoid(1.5 * z + 2 * (c > 0.5) - 0.6)).astype(float)
        control = 2 * z + 3 * (c > 0.5)
        y = control + w + random.standard_normal(count)
        return Sample(np.column_stack([x, c]), w, y, control, control + 1)

    kinds = continuous(6) + continuous(1, role="confounder")
    return World([draw(1000) for _ in range(3)], draw(TEST_ROWS), kinds)


def with_rare_signs(seed: int) -> World:
    """Twelve more proxies are signs that the second site hardly has, so none can be shared."""
    random = np.random.default_rng([seed, 13])

    def draw(count: int, level: float) -> Sample:
        z = random.standard_normal(count)
        x = z[:, None] + 2 * random.standard_normal((count, 4))
        signs = random.random((count, 12)) < sigmoid(z + level)[:, None]
        w = (random.random(count) < sigmoid(1.5 * z)).astype(float)
        y = 2 * z + w + random.standard_normal(count)
        return Sample(np.hstack([x, signs]), w, y, 2 * z, 2 * z + 1)

    kinds = continuous(4) + [{"type": "binary"}] * 12
    return World([draw(3000, -2), draw(100, -3)], draw(TEST_ROWS, -2), kinds)


def with_wards(seed: int) -> World:
    """Wards of 20 patients each have their own habit of treating, and their own outcomes."""
    random = np.random.default_rng([seed, 14])

    def draw(count: int) -> Sample:
        z, (habit, level) = (
            random.standard_normal(count),
            np.repeat(random.standard_normal((2, count // 20)), 20, axis=1),
        )
        x = z[:, None] + 1.5 * random.standard_normal((count, 6))
        w = (random.random(count) < sigmoid(1.5 * z + 1.5 * habit)).astype(float)
        y = 2 * z + level + w + random.standard_normal(count)
        return Sample(x, w, y, 2 * z, 2 * z + 1)

    wards = [np.arange(1000) // 20] * 3
    return World([draw(1000) for _ in wards], draw(TEST_ROWS), continuous(6), clusters=wards)


_GRADES = {"type": "categorical", "levels": ["c", "a", "d", "b"]}

LATENT_WORLDS: dict[str, Callable[[int], World]] = {
    "Proxy world": proxy_world,
    "Ten measured confounders": partial(proxy_world, confounders=10),
    "Binary outcome": partial(proxy_world, binary=True),
    "Binary outcome, ten confounders": partial(proxy_world, binary=True, confounders=10),
    "Three noise columns of 100 levels": with_noise_levels,
    "Skewed proxies": lambda seed: recorded_as(proxy_world(seed), np.exp),
    "Binary proxies": lambda seed: recorded_as(
        proxy_world(seed), lambda x: 1.0 * (x > 0.5), [{"type": "binary"}] * 6
    ),
    "Proxies of four unordered grades": lambda seed: recorded_as(
        proxy_world(seed),
        lambda x: np.array([1.0, 3, 0, 2])[np.digitize(x, [-1, 0, 1])],
        [_GRADES] * 6,
    ),
    "Missing proxies": with_gaps,
    "Missing outcomes": with_lost_outcomes,
    "Four rows a patient": with_repeated_visits,
    "Wards of 20": with_wards,
    "Signs too rare to share": with_rare_signs,
    "Two factors": partial(hidden_world, factors=2),
    "Two factors and the noise columns": lambda seed: with_noise_levels(
        seed, hidden_world(seed, factors=2)
    ),
    "Effect varies with z": partial(
        hidden_world, logit=lambda z: 1.5 * z - 1, effect=lambda z: 1 + z
    ),
    "Outcome bends with z": partial(
        hidden_world, logit=lambda z: 1.5 * z - 1, baseline=lambda z: 2 * np.logaddexp(0, 2 * z)
    ),
    "Treatment steps with z": partial(hidden_world, logit=lambda z: 3 * (z > 0.3) - 1.5),
    "Skewed z": partial(hidden_world, hidden=lambda z: (np.exp(0.5 * z) - 1.13) / 0.6),
    "Rare event": partial(
        hidden_world, binary=True, logit=lambda z: 1.5 * z - 1, baseline=lambda z: 1.5 * z - 3.5
    ),
    "Confounder with a cut-off": with_cut_offs,
    "Three sites of 120": partial(proxy_world, rows=(120,) * 3),
}
