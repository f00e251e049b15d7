"""The further questions: each estimate's bias and coverage, in small studies."""

import numpy as np

from benchmarks import question_worlds
from benchmarks.accuracy import Section, Target, on_every_core, reporting_seeds
from benchmarks.pages import signed, table
from benchmarks.store import Figures, column

STUDIES = 150
_HEADER = ["Estimate", "Studies", "Bias, in standard errors", "Width", "Coverage"]


def _accuracy(block: str, lines: dict[str, list[Figures]]) -> Section:
    rows, targets = [], []
    for label, runs in lines.items():
        errors, std_errors, held = (
            np.array(column(runs, key), float) for key in ("error", "std_error", "held")
        )
        bias, width = errors.mean() / std_errors.mean(), std_errors.mean() / errors.std(ddof=1)
        rows.append([label, len(runs), signed(bias), f"{width:.2f}", f"{held.mean():.1%}"])
        targets.append(Target(f"{label}, bias in standard errors", bias, -0.5, 0.5))
        targets.append(Target(f"{label}, coverage", held.mean(), 0.92, 0.98))
    return Section({block: table(_HEADER, rows)}, targets)


def _estimands(count: int) -> Section:
    def runs(estimand: str, selection: float) -> list[Figures]:
        axes = {"estimand": [estimand], "selection": [selection], "seed": reporting_seeds(count)}
        return on_every_core("estimands", question_worlds.in_whom, **axes)

    lines = {"`atc`": runs("atc", 0.6), "`ato`, with poor overlap": runs("ato", 2.0)}
    return _accuracy("estimands", lines)


def _new_site(count: int) -> Section:
    def runs(sites: int, spread: float) -> list[Figures]:
        axes = {"sites": [sites], "spread": [spread], "seed": reporting_seeds(count * 2 // 3)}
        return on_every_core("new-site", question_worlds.at_a_new_site, **axes)

    lines = {"3 sites, τ = 0.5": runs(3, 0.5), "6 sites, τ = 0.5": runs(6, 0.5)}
    return _accuracy("new-site", lines | {"3 sites, τ = 0": runs(3, 0.0)})


def section(count: int = STUDIES) -> Section:
    """From `count` studies of each world."""
    parts = [_estimands(count), _new_site(count)]
    blocks = {name: text for part in parts for name, text in part.blocks.items()}
    return Section(blocks, [target for part in parts for target in part.targets])
