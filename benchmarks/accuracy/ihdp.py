"""IHDP with one, two and three sources, against pooled peers and the paper's published rows."""

import numpy as np

from benchmarks.accuracy import MOST_OF_RELEASE, Section, Target, studies
from benchmarks.named_worlds import MOST_STUDIES, SOURCES, WORLDS, seeds
from benchmarks.pages import plus_minus, table
from benchmarks.reference import kept, reference
from benchmarks.store import Figures, column
from benchmarks.worlds import REPORTING_SEED

TARGETS = (1.05, 0.95, 0.90)  # √PEHE, by sources
MEANS = "difference in means"
# √PEHE and then ATE error, by sources, from Vo, Bhattacharyya, Lee and Leong (2022).
QUOTED = {
    "CausalRFF": (1.7, 1.4, 1.2, 0.7, 0.7, 0.5),
    "FedCI": (1.6, 1.6, 1.7, 0.5, 0.5, 0.5),
    "CEVAE, pooled": (1.8, 2.0, 1.7, 0.5, 1.4, 0.9),
    "X-learner, pooled": (1.9, 1.9, 1.8, 0.5, 0.5, 0.4),
    "BART, pooled": (2.2, 2.1, 2.1, 1.0, 0.8, 0.7),
    "R-learner, pooled": (2.8, 2.6, 2.6, 1.6, 1.6, 1.6),
    "orthogonal forest, pooled": (2.8, 2.1, 1.9, 0.8, 0.6, 0.6),
    "TARNet, pooled": (3.5, 2.7, 2.5, 1.6, 0.7, 0.6),
    "CFR (Wasserstein), pooled": (2.2, 2.1, 2.1, 0.7, 0.6, 0.6),
    "CFR (MMD), pooled": (2.7, 2.3, 2.2, 0.9, 0.7, 0.5),
}


def _difference_in_means(name: str, seed: int) -> Figures:
    world = WORLDS[name](seed)
    outcome = np.concatenate([site.outcome for site in world.sites])
    treated = np.concatenate([site.treatment for site in world.sites]) == 1
    errors = outcome[treated].mean() - outcome[~treated].mean() - world.test.effect
    return {"pehe": np.sqrt(np.mean(errors**2)), "test_error": errors.mean()}


def _runs(method: str, world: str) -> list[Figures]:
    """One study of each of the `world`'s replicates."""
    chosen = seeds(world, REPORTING_SEED, MOST_STUDIES[world])
    if method in ("measured", "latent"):
        return studies(world, len(chosen), confounding=method)
    if method == MEANS:
        return [_difference_in_means(world, seed) for seed in chosen]
    return reference(method, world, chosen)


def _rows(*groups: str) -> list[list[str]]:
    methods = {
        "measured": "**CausalRFF, `measured`**",
        "latent": "**CausalRFF, `latent`**",
        MEANS: "Difference in means",
        **{peer: f"EconML {peer}, pooled" for peer, world, _ in kept("peers") if "ihdp" in world},
    }
    rows = []
    for method, label in methods.items():
        runs = [[run for g in groups for run in _runs(method, f"{g}-{k}")] for k in SOURCES]
        cells = [plus_minus(np.abs(column(r, f))) for f in ("pehe", "test_error") for r in runs]
        rows.append([label, *cells])
    return rows


def section() -> Section:
    targets = []
    for sources, most in zip(SOURCES, TARGETS, strict=True):
        world = f"ihdp-{sources}"
        own, release = (np.mean(column(_runs(m, world), "pehe")) for m in ("measured", "release"))
        targets += [
            Target(f"{world}, √PEHE", own, high=most),
            Target(f"{world}, √PEHE over the release's", own / release, high=MOST_OF_RELEASE),
        ]
    header = ["Method", "√PEHE, 1 source", "2", "3", "ATE error, 1 source", "2", "3"]
    quoted = [[f"Quoted: {name}", *figures] for name, figures in QUOTED.items()]
    tables = {"ihdp": _rows("ihdp") + quoted, "ihdp-all": _rows("ihdp", "large-ihdp")}
    return Section({name: table(header, rows) for name, rows in tables.items()}, targets)
