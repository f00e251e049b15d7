"""What inference takes from the model of a hidden confounder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from causalrff.common.results import Caution, Convergence, LatentFacts
from causalrff.server.pipeline.infer.contrasts import Uncertain
from causalrff.server.pipeline.infer.effects import Comparison


@dataclass(frozen=True)
class LatentFindings:
    """Effects are in the outcome's units, over the sites that are `Roles.compared`.

    Attributes:
        effect: The average effect. Without one, the doubly robust estimate is the primary one.
        site_effects: That of each site that is also `Roles.reporting`, by its place.
        facts: What the results say of the model.
        convergence: Its fit's trace.
        warnings: Their codes must be in `WARNINGS`.
    """

    effect: Uncertain | None
    site_effects: Mapping[int, Uncertain]
    facts: LatentFacts | None
    convergence: Sequence[Convergence] = ()
    warnings: Sequence[Caution] = ()


def with_latent_effect(comparison: Comparison, effect: Uncertain | None) -> Comparison:
    """A `comparison` with the latent model's `effect`, or else none, for the outcome model's."""
    adjusted = comparison.effects["doubly_robust"]
    latent = adjusted.model_copy(
        update=dict.fromkeys(("estimate", "std_error", "ci_low", "ci_high"))
    )
    if effect and comparison.effects["causalrff"].estimate is not None:
        latent = effect.reported(adjusted.rows)
    return replace(comparison, effects=comparison.effects | {"causalrff": latent})
