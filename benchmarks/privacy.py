"""Measure private runs, with OpenDP's noise, and write the figures into docs/privacy.md.

Usage: python -m benchmarks.privacy [SECTION ...]
"""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import privacy_audit
from benchmarks.pages import fill, signed, table
from benchmarks.privacy_worlds import (
    OUTCOME_WORLDS,
    STROKE_OUTCOMES,
    WORLDS,
    confounded_stroke,
    private,
    stroke,
)
from benchmarks.store import Figures, column, grid, measured
from benchmarks.worlds import COVERAGE_SEED
from causalrff.client.site import noise
from causalrff.common.privacy.budget import split

OUT, JOBS = Path("out/privacy"), os.cpu_count() or 1
AUDIT_TRIALS = 220
CONFOUNDED = "Death or dependency, confounded"


def simulated(world: str, epsilon: float, seed: int) -> Figures:
    """The primary estimate against its truth, in the study that a `seed` draws of a `world`."""
    drawn = WORLDS[world](seed)
    result = drawn.run(epsilon)
    found = result.effects[result.primary]
    covered = found.ci_low <= drawn.truth <= found.ci_high
    return {"error": found.estimate - drawn.truth, "std_error": found.std_error, "covered": covered}


def summary(runs: Sequence[Figures]) -> tuple[float, float, float, float]:
    """The `runs`' mean standard error, bias over that, that over the spread, and coverage."""
    errors, std_error = column(runs, "error"), float(np.mean(column(runs, "std_error")))
    width, coverage = std_error / np.std(errors, ddof=1), np.mean(column(runs, "covered"))
    return std_error, np.mean(errors) / std_error, width, coverage


def _seeds(count: int) -> range:
    return range(COVERAGE_SEED, COVERAGE_SEED + count)


def _coverage(worlds: Sequence[str], epsilons: Sequence[float], count: int) -> str:
    lines = []
    for case in grid(world=worlds, epsilon=epsilons):
        cases = [case | {"seed": seed} for seed in _seeds(count)]
        runs = measured(OUT / "worlds.jsonl", simulated, cases, JOBS)
        std_error, bias, width, coverage = summary(runs)
        figures = f"{std_error:.4f}", signed(bias), f"{width:.2f}", f"{coverage:.1%}"
        lines.append([*case.values(), count, *figures])
    return table(["World", "ε", "Studies", "SE", "Bias / SE", "SE / spread", "Covers"], lines)


def on_stroke(outcome: str, epsilon: float | None, seed: int) -> Figures:
    effects = (
        (confounded_stroke(seed) if outcome == CONFOUNDED else stroke(outcome)).run(epsilon).effects
    )
    found = effects["doubly_robust"]
    width, crude = found.ci_high - found.ci_low, effects["crude"].estimate
    return {"estimate": found.estimate, "width": width, "crude": crude}


def _stroke() -> str:
    for outcome in STROKE_OUTCOMES:  # now, since polars can hang in a forked process
        stroke(outcome)
    cases = [
        (each, epsilon, count) for each in STROKE_OUTCOMES for epsilon, count in ((1, 40), (3, 10))
    ]
    keep, lines = partial(measured, OUT / "stroke.jsonl", on_stroke, jobs=JOBS), []
    for outcome, epsilon, count in [*cases, (CONFOUNDED, 3, 10)]:
        (plain,) = keep(grid(outcome=[outcome.partition(",")[0]], epsilon=[None], seed=[0]))
        runs = keep(grid(outcome=[outcome], epsilon=[epsilon], seed=_seeds(count)))
        found, crude = (
            np.subtract(column(runs, k), plain["estimate"]) for k in ("estimate", "crude")
        )
        distances = (f"{np.abs(each).mean():.4f}" for each in (crude, found))
        width = np.mean(column(runs, "width")) / plain["width"]
        shown = f"{plain['estimate']:.4f}".replace("-", "−")
        lines.append([outcome, epsilon, count, shown, *distances, f"{width:.2f}"])
    return table(["Outcome", "ε", "Runs", "Plain", "Crude distance", "Distance", "Width"], lines)


def audited(factor: float) -> Figures:
    real = noise.mechanism
    with patch.object(noise, "mechanism", lambda sd: real(factor * sd)):
        return vars(privacy_audit.audit(AUDIT_TRIALS))


def _audit() -> str:
    audits = measured(OUT / "audit.jsonl", audited, grid(factor=[1.0, 0.5]), JOBS)
    lines = [
        [name, f"{privacy_audit.EPSILON:g}", f"{each['seen']:.1f}", f"{each['epsilon']:.1f}"]
        for name, each in zip(["As shipped", "Noise halved"], audits, strict=True)
    ]
    return table(["Build", "Stated ε", "Estimated ε", "Lower bound on ε"], lines)


def _split() -> str:
    plans = {
        "The stroke trial": stroke("Death or dependency").study,
        "Observational, continuous covariates": WORLDS["Continuous"](0).study,
        "Under `latent`": WORLDS["Proxies, under `latent`"](0).study,
    }
    splits = [split(private(plan, 1)) for plan in plans.values()]
    lines = [[use, *(f"{each.get(use, 0):.0%}" for each in splits)] for use in splits[-1]]
    return table(["Spent on", *plans], lines)


SECTIONS: dict[str, Callable[[], str]] = {
    "split": _split,
    "stroke": _stroke,
    "outcomes": partial(_coverage, list(OUTCOME_WORLDS), [1, 3], 200),
    "worlds": partial(_coverage, [each for each in WORLDS if each not in OUTCOME_WORLDS], [1], 50),
    "audit": _audit,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        fill("privacy.md", {name: SECTIONS[name]()})
