"""Studies with [codes]: bias and coverage at scale, and in small worlds meant to break them."""

import numpy as np

from benchmarks import code_worlds
from benchmarks.accuracy import Section, Target, on_every_core, reporting_seeds
from benchmarks.pages import signed, table
from benchmarks.store import column

STUDIES = 30
_HEADER = ["World", "Studies", "Crude bias", "Bias", "Coverage", "Codes chosen", "Warned"]


def section(count: int = STUDIES) -> Section:
    """From `count` studies of each world, or half as many of a large one."""
    rows, targets = [], []
    for world in code_worlds.CODE_WORLDS:
        seeds = reporting_seeds(count // 2 if world.startswith("large") else count)
        runs = on_every_core("claims", code_worlds.adjusted, world=[world], seed=seeds)
        mean = {key: np.mean(column(runs, key)) for key in runs[0] if key != "world"}
        crude, bias = (mean[key] / mean["std_error"] for key in ("crude_error", "error"))
        figures = f"{mean['held']:.0%}", f"{mean['chosen']:.0f}", f"{mean['warned']:.0%}"
        rows.append([world.capitalize(), len(runs), signed(crude), signed(bias), *figures])
        targets.append(Target(f"codes, {world}, bias in standard errors", bias, -1, 1))
    return Section({"claims": table(_HEADER, rows)}, targets, "codes.md")
