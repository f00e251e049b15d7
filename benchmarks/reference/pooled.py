"""Measure the peers, each on the pooled rows of the worlds in which the docs compare them."""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
from rich.progress import track
from threadpoolctl import threadpool_limits

from benchmarks.double_ml import double_ml
from benchmarks.named_worlds import GROUPS, WORLDS, seeds
from benchmarks.peers import PEERS, boosted_causal_forest, pooled_effects
from benchmarks.reference import DOUBLE_ML, FOREST, PEER_STUDIES, checksum, write
from benchmarks.store import Figures
from benchmarks.worlds import REPORTING_SEED

METHODS = dict.fromkeys(["rules", "acic"], (DOUBLE_ML, FOREST)) | {
    world: tuple(PEERS) for world in GROUPS["ihdp"] | GROUPS["large-ihdp"]
}
METHOD = {
    "how": "Each peer is fitted to the pooled rows with an indicator for the site.",
    "error": "The peer's doubly robust average effect, less the truth.",
    "pehe": "The root mean squared error of the test patients' effects.",
    "test_error": "The mean error of the test patients' effects.",
    "versions": {
        name: version(name) for name in ("doubleml", "econml", "lightgbm", "scikit-learn")
    },
}


def study(method: str, name: str, seed: int) -> Figures:
    """One `method`'s errors in the world with this `name` and `seed`."""
    world, figures = WORLDS[name](seed), {}
    if method == DOUBLE_ML:
        average, effects = double_ml(world)
        figures["error"] = average - world.truth
    elif method == FOREST:
        forest = boosted_causal_forest()
        forest.cv, forest.n_jobs = 5, 1
        effects = pooled_effects(forest, world)
        figures["error"] = float(forest.ate_[0]) - world.truth
    else:
        effects = pooled_effects(PEERS[method](), world)
    errors = effects - world.test.effect
    figures |= {"pehe": float(np.sqrt(np.mean(errors**2))), "test_error": float(errors.mean())}
    return {"method": method, "world": name, "seed": seed, "checksum": checksum(world)} | figures


def studies() -> Iterator[Figures]:
    """Every peer's studies, at the reporting seeds."""
    for name, methods in METHODS.items():
        for seed in track(seeds(name, REPORTING_SEED, PEER_STUDIES), name):
            yield from (study(method, name, seed) for method in methods)


if __name__ == "__main__":
    with threadpool_limits(1):
        write("peers", METHOD, studies())
