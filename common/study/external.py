"""What a plan with `external_controls` cannot also ask."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from causalrff.common.study.plan import Study


def external_faults(study: "Study") -> Iterator[str]:
    """Those of the `study`, if it compares arms across sites."""
    if not study.external_controls:
        return
    # Most of these fit a model at each site, or compare the arms within one.
    unable = {
        'confounding = "latent"': study.confounding == "latent",
        "[privacy]": study.privacy,
        "treatment.probability": study.treatment.probability is not None,
        "more than two arms": len(study.arms) > 2,
        'model.transfer = "none"': study.model.transfer == "none",
        "secondary outcomes or negative controls": study.further,
        "[[analyses]]": study.analyses,
        "benchmarks": study.benchmarks,
        "outcome.better": study.outcome.better,
        "target": study.target,
        "blinded": study.blinded,
    }
    for other in filter(unable.get, unable):
        yield (
            f"external_controls: a study with {other} cannot compare arms across sites. "
            "Remove one or the other."
        )
