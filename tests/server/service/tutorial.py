"""The tutorial's study, which the docs and the compose demo both run."""

import json
from pathlib import Path

from causalrff.client.site.policy import Policy
from causalrff.common.study.plan import read_study
from causalrff.simulation import memory
from causalrff.simulation.sources import Sources
from tests.server.service import tiny

ROOT = Path(__file__).parents[3]


def simulated():
    """Its results.json, as `simulate` gives it under a new site's policy."""
    folder = ROOT / "examples/tutorial"
    files = {"north": "north.csv", "south": "south.csv", "east": "east.xlsx"}
    sources = Sources.of_sites(
        {name: folder / file for name, file in files.items()},
        {name: folder / f"{name}.toml" for name in ("south", "east")},
    )
    results, _ = memory.run(read_study(folder / "study.toml"), sources, Policy(), tiny.quiet)
    return json.loads(results.model_dump_json())
