"""The covariates whose strength a hidden confounder is to be given."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from causalrff.common.names import did_you_mean, listed, quoted, repeated

if TYPE_CHECKING:
    from causalrff.common.study.plan import Study


def benchmark_faults(study: "Study") -> Iterator[str]:
    """What is wrong with the `benchmarks` of a `study`."""
    if twice := repeated(study.benchmarks):
        yield f"benchmarks: {listed(twice)} is there twice (letter case does not count)."
    for name in study.benchmarks:
        if name not in study.covariates:
            hint = did_you_mean(name, study.covariates) or " Declare it under [covariates]."
            yield f"benchmarks: {quoted(name)} is not a covariate.{hint}"
    obstacles = {
        "a trial, which nothing confounds": study.treatment.probability is not None,
        '"latent", which models the hidden confounder': study.confounding == "latent",
        "[privacy]": study.privacy is not None,
        "a survival outcome": study.outcome.kind.is_timed,
        '"ato", whose patients a hidden confounder would change': study.estimand == "ato",
    }
    for what, holds in obstacles.items():
        if holds and study.benchmarks:
            yield f"benchmarks: there are no bounds for {what}. Remove one or the other."
