"""Every benchmark world by its name, as a function of a seed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import hard_worlds, public_worlds
from benchmarks.ihdp import ihdp_world
from benchmarks.random_worlds import DESIGNS, POPULATION_ROWS
from benchmarks.worlds import FAMILY_WORLDS, World, family_world, proxy_world

Maker = Callable[[int], World]

HARD: dict[str, Maker] = {
    "steps": hard_worlds.steps,
    "rules": hard_worlds.rules,
    "product": hard_worlds.product,
    "cutoffs": hard_worlds.cutoffs,
    "plain": hard_worlds.plain,
    "skewed": hard_worlds.skewed,
    "codes": hard_worlds.codes,
    "lost-outcomes": hard_worlds.lost_outcomes,
    "gaps": hard_worlds.gaps,
    "site-gap": hard_worlds.site_gap,
    "wards": hard_worlds.wards,
    "wards-unstated": partial(hard_worlds.wards, stated=False),
    "kang-schafer": hard_worlds.kang_schafer,
}

TRANSFER_LABELS = dict(
    zip(("alike", "two-kinds", "unlike", "beside-kin", "beside-other"), FAMILY_WORLDS, strict=True)
)
SIXTY_SITES = [80] * 60, [0] * 30 + [1] * 30  # each site's rows, and its family


def _family(rows: list[int], families: list[int], seed: int) -> World:
    kinds = range(max(families) + 1)
    population = family_world(seed, [POPULATION_ROWS] * len(kinds), kinds).sites
    effect = np.average([population[family].effect.mean() for family in families], weights=rows)
    return replace(family_world(seed, rows, families), population_effect=float(effect))


def _ihdp(replicates: range, sources: int, seed: int) -> World:
    return ihdp_world(replicates[seed % len(replicates)], sources)


# The paper reports the first eight replicates. The other two have far larger effects.
_REPLICATES = {"ihdp": range(1, 9), "large-ihdp": range(9, 11)}
SOURCES = (1, 2, 3)

GROUPS: dict[str, dict[str, Maker]] = {
    "hard": HARD,
    "public": {
        "acic": public_worlds.acic,
        "lalonde": public_worlds.lalonde,
        "nhefs": public_worlds.nhefs,
    },
    "transfer": {
        name: partial(_family, *FAMILY_WORLDS[label]) for name, label in TRANSFER_LABELS.items()
    },
    **{
        group: {f"{group}-{k}": partial(_ihdp, replicates, k) for k in SOURCES}
        for group, replicates in _REPLICATES.items()
    },
    **{
        group: {name: each.world for name, each in DESIGNS.items() if name.startswith(group)}
        for group in ("random", "binary")
    },
    "others": {
        "sixty-sites": partial(_family, *SIXTY_SITES),
        "hidden": lambda seed: replace(proxy_world(seed), confounding="latent"),
    },
}
WORLDS = {name: make for group in GROUPS.values() for name, make in group.items()}

# Further seeds would only repeat these worlds' outcomes.
MOST_STUDIES = {"acic": public_worlds.ACIC_INSTANCES} | {
    name: len(replicates) for group, replicates in _REPLICATES.items() for name in GROUPS[group]
}


def seeds(world: str, first: int, studies: int) -> range:
    """As many seeds from `first` as `studies` asks for and the `world` has."""
    return range(first, first + min(studies, MOST_STUDIES.get(world, studies)))
