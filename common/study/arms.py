"""What a plan with more than two arms cannot also ask."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from causalrff.common.study.plan import Study


def arm_faults(study: "Study") -> Iterator[str]:
    """Those of the `study`, if it has more than two arms."""
    if not study.has_several_arms:
        return
    unable = {
        'confounding = "latent"': study.confounding == "latent",
        "outcome.better": study.outcome.better,
        "target": study.target,
        "benchmarks": study.benchmarks,
    }
    for other in filter(unable.get, unable):
        yield (
            f"treatment.arms: a study with {other} compares only two arms. Remove it, or give each "
            "pair of arms a plan, with the others left out by [eligibility]."
        )
    estimands: dict[str, list[str | None]] = {
        "estimand": [study.estimand],
        "analyses": [a.estimand for a in study.analyses],
    }
    for key in (key for key, asked in estimands.items() if "att" in asked):
        yield (
            f'{key}: with more than two treatment.arms, "att" would be other patients in each '
            'comparison. Choose "ate", "ato", or "atc" for the patients of the first arm.'
        )
