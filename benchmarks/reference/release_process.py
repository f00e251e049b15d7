"""Print the √PEHE of each world on standard input. Its imports find the release's own modules."""

import json
import sys

import numpy as np

from benchmarks.worlds import Sample, World


def sample(columns: dict[str, list[float]]) -> Sample:
    return Sample(**{name: np.array(values) for name, values in columns.items()})


if __name__ == "__main__":
    worlds = [
        World([sample(site) for site in w["sites"]], sample(w["test"]), w["covariates"])
        for w in json.load(sys.stdin)
    ]
    print(json.dumps([world.root_pehe(world.fit()) for world in worlds]))
