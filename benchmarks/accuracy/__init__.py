"""The tables and plots of docs/benchmarks.md. Each section gives its blocks of that page."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.named_worlds import seeds
from benchmarks.store import Figures, grid, measured
from benchmarks.studies import study
from benchmarks.worlds import REPORTING_SEED

FIGURES = Path("out/benchmarks")
TRANSFERS = {"learned": "learned transfer", "pooled": "pooled", "none": "alone"}
MOST_OF_RELEASE = 1.03  # no error may be more than 3% above the release's


@dataclass(frozen=True)
class Target:
    label: str
    value: float
    low: float = -np.inf
    high: float = np.inf

    @property
    def met(self) -> bool:
        return bool(self.low <= self.value <= self.high)

    def __str__(self) -> str:
        ends = {"at least": self.low, "at most": self.high}
        wanted = " and ".join(f"{words} {end:g}" for words, end in ends.items() if np.isfinite(end))
        return f"{'met   ' if self.met else 'MISSED'} {self.label}: {self.value:.4g} ({wanted})"


@dataclass(frozen=True)
class Section:
    blocks: dict[str, str]
    targets: list[Target] = field(default_factory=list)
    page: str = "benchmarks.md"


def reporting_seeds(count: int) -> range:
    """The first `count` of the seeds that are kept for reported figures."""
    return range(REPORTING_SEED, REPORTING_SEED + count)


def on_every_core(name: str, measure: Callable[..., Figures], **axes: Any) -> list[Figures]:
    """`measure` over the grid of the `axes`, kept in the file with this `name`."""
    return measured(FIGURES / f"{name}.jsonl", measure, grid(**axes), os.cpu_count() or 1)


def studies(world: str, count: int, **plan: Any) -> list[Figures]:
    """Up to `count` studies of the named `world`, with any further keys of the `plan`."""
    chosen = seeds(world, REPORTING_SEED, count)
    return on_every_core(world, study, world=[world], seed=chosen, plan=[plan])
