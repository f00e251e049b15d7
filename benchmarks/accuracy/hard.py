"""Bias and coverage under cut-offs, skew, codes, missing values and clusters."""

from collections.abc import Iterator

from benchmarks.accuracy import Section, Target, on_every_core
from benchmarks.named_worlds import HARD
from benchmarks.pages import plus_minus, signed, table
from benchmarks.store import column
from benchmarks.studies import Summary, study
from benchmarks.worlds import COVERAGE_SEED

# With 200 studies, a true coverage of 95% shows as 92% to 98% about 97 times in 100.
STUDIES = 200


def _targets(world: str, found: Summary) -> Iterator[Target]:
    if world == "kang-schafer":
        yield Target(f"{world}, coverage", found.coverage, low=0.9)
        return
    yield Target(f"{world}, bias in standard errors", found.relative_bias, -0.5, 0.5)
    yield Target(f"{world}, coverage", found.coverage, 0.92, 0.98)
    yield Target(f"{world}, patients' coverage", found.patients, low=0.9)
    if world == "rules":
        yield Target(f"{world}, √PEHE", found.pehe, high=0.3)


def section(count: int) -> Section:
    """From `count` studies of each world."""
    rows, targets = [], []
    for world in HARD:
        seeds = range(COVERAGE_SEED, COVERAGE_SEED + count)
        runs = on_every_core(world, study, world=[world], seed=seeds)
        found = Summary.of(runs)
        rows.append(
            [
                f"`{world}`",
                found.studies,
                plus_minus([run["estimate"] - run["truth"] for run in runs], 3),
                signed(found.relative_bias),
                f"{found.relative_width:.2f}",
                f"{found.coverage:.1%}",
                plus_minus(column(runs, "pehe")),
                f"{found.patients:.1%}",
            ]
        )
        targets += _targets(world, found)
    header = ["World", "Studies", "Bias", "Bias ÷ SE", "SE ÷ SD", "Coverage", "√PEHE", "Patients"]
    return Section({"hard": table(header, rows)}, targets)
