"""Is transfer safe? Sites of one family are alike, and sites of different families are not."""

import numpy as np

from benchmarks.accuracy import MOST_OF_RELEASE, TRANSFERS, Section, Target, studies
from benchmarks.named_worlds import SIXTY_SITES, TRANSFER_LABELS
from benchmarks.pages import plus_minus, table
from benchmarks.reference import reference
from benchmarks.store import Figures, column
from benchmarks.worlds import FAMILY_WORLDS

STUDIES, SIXTY_SITES_STUDIES = 40, 10


def _factors(runs: list[Figures], families: list[int]) -> list[str]:
    """The mean learned factor between sites of the same family, and of different ones."""
    pairs = np.triu_indices(len(families), 1)
    factors = np.mean(column(runs, "factors"), axis=0)[pairs]
    kin = np.equal.outer(families, families)[pairs]
    return [f"{factors[which].mean():.2f}" if which.any() else "" for which in (kin, ~kin)]


def _row(world: str, label: str, families: list[int], count: int, most: float) -> tuple[list, list]:
    """A world's cells and targets. Its error may be at `most` this share of the release's."""
    runs = [studies(world, count, model={"transfer": each}) for each in TRANSFERS]
    errors = [column(each, "pehe") for each in runs]
    learned, *others = np.mean(errors, axis=1)
    release = np.mean(column(reference("release", world, column(runs[0], "seed")), "pehe"))
    ratios = learned / min(others), learned / release
    cells = [label, *map(plus_minus, errors), *(f"{ratio:.2f}" for ratio in ratios)]
    return [*cells, *_factors(runs[0], families)], [
        Target(f"{world}, √PEHE over the better baseline's", ratios[0], high=1.1),
        Target(f"{world}, √PEHE over the release's", ratios[1], high=most),
    ]


def section() -> Section:
    found = [
        _row(world, label, FAMILY_WORLDS[label][1], STUDIES, MOST_OF_RELEASE)
        for world, label in TRANSFER_LABELS.items()
    ]
    label = "60 sites of 80 rows, two families"
    found.append(_row("sixty-sites", label, SIXTY_SITES[1], SIXTY_SITES_STUDIES, 0.6))
    header = ["World", *TRANSFERS.values(), "learned ÷ the better", "learned ÷ a781b1f"]
    rows = table([*header, "λ within", "λ between"], [cells for cells, _ in found])
    return Section({"families": rows}, [target for _, targets in found for target in targets])
