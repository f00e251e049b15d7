"""One study's figures in a named world, and their summary over many studies."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from benchmarks.named_worlds import WORLDS
from benchmarks.store import Figures


def study(world: str, seed: int, plan: dict[str, Any] | None = None) -> Figures:
    """Fit the `world` that the `seed` draws, with any further keys of the `plan`."""
    drawn = WORLDS[world](seed)
    start = time.perf_counter()
    try:
        result = drawn.fit(**plan or {})
    except Exception as error:
        error.add_note(f"In the world {world!r} at seed {seed}, with {plan or 'its own plan'}.")
        raise
    seconds = time.perf_counter() - start
    found, effects = result.effects[result.primary], drawn.test.effect
    predicted = result.model.predict(drawn.test.covariates, drawn.names[0])
    held = (predicted.effect_low <= effects) & (effects <= predicted.effect_high)
    errors, heterogeneity = predicted.effect - effects, result.results.heterogeneity
    return {
        "truth": drawn.truth,
        **found.model_dump(include={"estimate", "std_error", "ci_low", "ci_high"}),
        "pehe": float(np.sqrt(np.mean(errors**2))),
        "test_error": float(errors.mean()),
        "patients": float(np.nan if np.isnan(effects).any() else held.mean()),
        "heterogeneity_p": heterogeneity and heterogeneity.p_value,
        "factors": result.results.transfer.factors,
        "seconds": seconds,
        "rounds": result.results.rounds,
    }


@dataclass(frozen=True)
class Summary:
    """Means over studies. What needs a truth that nobody knows is NaN."""

    studies: int
    estimate: float
    bias: float
    mean_error: float  # the mean absolute error of the average effect
    std_error: float
    spread: float  # the standard deviation of the errors, or of the estimates if there is no truth
    coverage: float  # a study without an interval counts as a miss
    without_interval: int
    pehe: float
    patients: float  # the share of patients whose interval holds their effect
    seconds: float
    rounds: float

    @classmethod
    def of(cls, runs: Sequence[Figures]) -> Self:
        """From `runs` that `study` gave."""

        def values(figure: str) -> np.ndarray:
            return np.array([run[figure] for run in runs], float)

        truth, estimates, std_errors = values("truth"), values("estimate"), values("std_error")
        known, given = not np.isnan(truth).any(), ~np.isnan(std_errors)
        errors = estimates - truth
        held = (values("ci_low") <= truth) & (truth <= values("ci_high"))
        return cls(
            studies=len(runs),
            estimate=estimates.mean(),
            bias=errors.mean(),
            mean_error=abs(errors).mean(),
            std_error=std_errors[given].mean() if given.any() else np.nan,
            spread=np.std(errors if known else estimates, ddof=1) if len(runs) > 1 else np.nan,
            coverage=held.mean() if known else np.nan,
            without_interval=int(np.sum(~given)),
            **{key: values(key).mean() for key in ("pehe", "patients", "seconds", "rounds")},
        )

    @property
    def relative_bias(self) -> float:
        """The bias, in mean standard errors."""
        return self.bias / self.std_error

    @property
    def relative_width(self) -> float:
        """The mean standard error over the true standard deviation, which it should equal."""
        return self.std_error / self.spread if self.spread else np.inf
