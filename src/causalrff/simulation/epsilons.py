"""What each ε would cost in precision: one study, run without privacy and at several budgets."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import ValidationError
from threadpoolctl import threadpool_limits

from causalrff.client.site.noise import has_sampler
from causalrff.common.errors import InputError
from causalrff.common.results import Estimate
from causalrff.common.study.plan import Study, read_study
from causalrff.common.study.settings_file import explain_all, settings_error
from causalrff.server.pipeline.session import Progress
from causalrff.server.pipeline.stages import estimate
from causalrff.simulation.memory import MemoryFederation
from causalrff.simulation.sources import Sources

DELTA = 1e-6  # unless the study file has its own


def plans_at(path: Path, epsilons: Sequence[float]) -> list[Study]:
    """The study in the file `path` at each of `epsilons`, from the largest down."""
    if not has_sampler():
        raise InputError("--epsilon needs OpenDP. Run: pip install 'causalrff[privacy]'")
    study = read_study(path)
    plan, delta = study.model_dump(), study.privacy.delta if study.privacy else DELTA
    try:
        return [
            Study.model_validate(plan | {"privacy": {"epsilon": epsilon, "delta": delta}})
            for epsilon in sorted(set(epsilons), reverse=True)
        ]
    except ValidationError as error:
        faults = explain_all(error.errors(), Study)
        raise settings_error(path, [f"with --epsilon, {fault}" for fault in faults]) from None


def rehearse(
    plans: Sequence[Study], sources: Sources, progress: Progress
) -> Iterator[tuple[float | None, Estimate]]:
    """Run `plans` on `sources`, telling `progress`, and give each ε and its primary estimate.

    The estimate without privacy comes first, with None for its ε.
    """
    sources = sources.without_empty_sites(plans[0])[0]
    private = sources.cohorts(plans[0])
    for plan in (plans[0].model_copy(update={"privacy": None}), *plans):
        # Only a private study moves values to their bounds.
        cohorts = private if plan.privacy else sources.cohorts(plan)
        try:
            with threadpool_limits(1):
                results, _ = estimate(MemoryFederation(plan, cohorts), progress)
            found = results.effects[results.primary]
        except InputError:
            if plan.privacy is None:
                raise
            found = Estimate(note="the noise would hide the patients")
        yield plan.privacy.epsilon if plan.privacy else None, found
