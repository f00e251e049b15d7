"""Measure the release whose files are in the folder that the first argument names."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.named_worlds import GROUPS, WORLDS, seeds
from benchmarks.reference import FOLDER, checksum, write
from benchmarks.store import Figures
from benchmarks.worlds import REPORTING_SEED

STUDIES = dict.fromkeys([*GROUPS["transfer"], *GROUPS["ihdp"]], 40) | {"sixty-sites": 20}
DEVELOPMENT_STUDIES = 10  # from seed 0, for the tests and for benchmarks.quick
METHOD = {
    "release": "a781b1f",
    "how": "Default settings and learned transfer, in the release's own process, on these rows.",
    "pehe": "The root mean squared error of the effects of the first site's test patients.",
}


def studies(release: Path) -> Iterator[Figures]:
    """Each study's figures under the `release` in that folder."""
    environment = os.environ | {"PYTHONPATH": f"{release / 'src'}{os.pathsep}{release}"}
    for name, count in STUDIES.items():
        chosen = [*seeds(name, 0, DEVELOPMENT_STUDIES), *seeds(name, REPORTING_SEED, count)]
        worlds = [WORLDS[name](seed) for seed in chosen]
        printed = subprocess.check_output(
            [sys.executable, "-P", FOLDER / "release_process.py"],
            input=json.dumps(
                [asdict(world) for world in worlds], default=np.ndarray.tolist
            ).encode(),
            env=environment,
        )
        for seed, world, pehe in zip(chosen, worlds, json.loads(printed), strict=True):
            case = {"method": "release", "world": name, "seed": seed}
            yield case | {"checksum": checksum(world), "pehe": pehe}


if __name__ == "__main__":
    write("release", METHOD, studies(Path(sys.argv[1]).resolve()))
