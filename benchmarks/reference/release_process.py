"""Print the √PEHE of each world on standard input. Its imports find the release's own modules."""

import json
import pickle
import sys

from benchmarks.worlds import Sample, World

if __name__ == "__main__":
    worlds = [
        World([Sample(**site) for site in w["sites"]], Sample(**w["test"]), w["covariates"])
        for w in pickle.load(sys.stdin.buffer)
    ]
    print(json.dumps([world.root_pehe(world.fit()) for world in worlds]))
