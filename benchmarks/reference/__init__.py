"""Figures that no change to the product can move: those of pooled peers, and of release a781b1f.

They are kept beside this file, one study a line, and `make references` measures them again.
"""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.named_worlds import WORLDS
from benchmarks.store import Figures
from benchmarks.worlds import World

FOLDER = Path(__file__).parent

DOUBLE_ML, FOREST = "DoubleML with LightGBM", "EconML causal forest, boosted"
PEER_STUDIES = 20


def checksum(world: World) -> float:
    """A sum over the `world`'s rows, by which a kept figure shows that they have not changed."""
    samples = (*world.sites, world.test)
    return float(sum(np.nansum(abs(values)) for each in samples for values in vars(each).values()))


@cache
def kept(source: str) -> dict[tuple[str, str, int], Figures]:
    """The studies of a `source`, "peers" or "release", by their method, world and seed."""
    _, *runs = map(json.loads, (FOLDER / f"{source}.jsonl").read_text().splitlines())
    return {(run["method"], run["world"], run["seed"]): run for run in runs}


def reference(method: str, world: str, seeds: Iterable[int]) -> list[Figures]:
    """The kept studies of a `method` (a peer, or "release") in a `world`, at the `seeds`."""
    studies = kept("release" if method == "release" else "peers")
    runs = [studies[method, world, seed] for seed in seeds]
    for run in runs:
        if not np.isclose(
            run["checksum"], checksum(WORLDS[world](run["seed"])), rtol=1e-9, atol=1e-3
        ):
            raise ValueError(
                f"The world {world!r} has changed since {method} was measured on it. "
                "Run `make references`."
            )
    return runs


def write(source: str, method: Figures, runs: Iterable[Figures]) -> None:
    """Replace the file of a `source` with a line that gives the `method`, and then the `runs`."""
    lines = [json.dumps(method)]
    for run in runs:
        short = {k: round(v, 4) if isinstance(v, float) else v for k, v in run.items()}
        lines.append(json.dumps(short))
    (FOLDER / f"{source}.jsonl").write_text("\n".join(lines) + "\n")
