"""`make coverage`: how often each interval holds the truth. It fills docs/intervals.md."""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.coverage.studies import latent_study, measured_study
from benchmarks.pages import fill, signed, table
from benchmarks.random_worlds import DESIGNS
from benchmarks.store import Figures, column, grid, measured
from benchmarks.worlds import COVERAGE_SEED

FIGURES = Path("out/coverage")
STUDIES = 200  # of each design, and half as many for the latent model, which is slower
OTHERS = {
    "att": "On the treated",
    "arms": "Arms' means",
    "risk_ratio": "Risk ratio",
    "odds_ratio": "Odds ratio",
    "subgroups": "Subgroups",
    "sites": "Sites",
}
TESTS = {
    "heterogeneity_p": "Between patients",
    "between_sites_p": "Between sites",
    "interaction_p": "Between subgroups",
}


def intervals(runs: list[Figures], figure: str) -> np.ndarray:
    """The truth, estimate, both ends and standard error of every interval that was given."""
    found = np.array([each for run in runs for each in run[figure]], float)
    return found[~np.isnan(found[:, :4]).any(axis=1)].T


def coverage(runs: list[Figures], figure: str) -> float:
    truth, _, low, high, _ = intervals(runs, figure)
    return float(np.mean((low <= truth) & (truth <= high)))


def _with_width(runs: list[Figures], figure: str) -> str:
    if figure not in runs[0]:
        return ""
    _, _, low, high, _ = intervals(runs, figure)
    return f"{coverage(runs, figure):.1%} ({np.median(high - low):.2f})"


def _bias(runs: list[Figures]) -> str:
    truth, estimate, *_, std_error = intervals(runs, "ate")
    return signed(np.mean(estimate - truth) / np.nanmean(std_error))


def _patients(runs: list[Figures]) -> str:
    held, width = column(runs, "patients"), column(runs, "patient_width")
    return f"{np.mean(held):.1%} ({np.median(width):.2f})"


def _rejected(runs: list[Figures], test: str) -> float:
    return float(np.mean([value < 0.05 for value in column(runs, test) if value is not None]))


def tables(worlds: dict[str, list[Figures]], latent: list[Figures]) -> dict[str, str]:
    worlds = {DESIGNS[name].label: runs for name, runs in worlds.items()}
    main = [
        [
            name,
            len(runs),
            _with_width(runs, "ate"),
            _bias(runs),
            f"{coverage(runs, 'own_rows'):.1%}",
            _patients(runs),
        ]
        for name, runs in worlds.items()
    ]
    others = [[name, *(_with_width(runs, key) for key in OTHERS)] for name, runs in worlds.items()]
    tests = [[name, *(f"{_rejected(runs, t):.1%}" for t in TESTS)] for name, runs in worlds.items()]
    hidden = [
        len(latent),
        _with_width(latent, "ate"),
        _bias(latent),
        _with_width(latent, "sites"),
        _patients(latent),
    ]
    return {
        "average": table(
            ["World", "Studies", "Average effect", "Bias", "Own rows", "Patients"], main
        ),
        "others": table(["World", *OTHERS.values()], others),
        "tests": table(["World", *TESTS.values()], tests),
        "latent": table(["Studies", "Average effect", "Bias", "Sites", "Patients"], [hidden]),
    }


def misses(worlds: dict[str, list[Figures]], latent: list[Figures]) -> Iterator[str]:
    """Each target that is missed by more than two standard errors of sampling."""

    def outside(share: float, low: float, high: float, studies: int) -> bool:
        nearest = min(max(share, low), high)
        return abs(share - nearest) > 2 * np.sqrt(nearest * (1 - nearest) / studies)

    for name, runs in worlds.items():
        for figure in ("ate", *OTHERS):
            if figure in runs[0] and outside(coverage(runs, figure), 0.93, 0.97, len(runs)):
                yield f"{name}: {figure} covers {coverage(runs, figure):.1%}"
        rejected = _rejected(runs, "heterogeneity_p")
        if not DESIGNS[name].heterogeneity and outside(rejected, 0.05, 0.05, len(runs)):
            yield f"{name}: the test of heterogeneity rejects {rejected:.1%}"
    for name, runs in (worlds | {"latent": latent}).items():
        if np.mean(column(runs, "patients")) < 0.9:
            yield f"{name}: patients' intervals cover {_patients(runs)}"
    if coverage(latent, "ate") < 0.9:
        yield f"latent: ate covers {coverage(latent, 'ate'):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--studies", type=int, default=STUDIES, help="of each design")
    seeds = range(COVERAGE_SEED, COVERAGE_SEED + parser.parse_args().studies)
    jobs = os.cpu_count() or 1
    worlds = {
        name: measured(
            FIGURES / f"{name}.jsonl", measured_study, grid(design=[name], seed=seeds), jobs
        )
        for name in DESIGNS
    }
    latent = measured(
        FIGURES / "latent.jsonl", latent_study, grid(seed=seeds[: len(seeds) // 2]), jobs
    )
    found = tables(worlds, latent)
    fill("intervals.md", found)
    print("\n\n".join(found.values()))
    sys.exit("\n".join(misses(worlds, latent)) or None)


if __name__ == "__main__":
    main()
