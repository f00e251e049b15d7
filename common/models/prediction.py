"""What a model says of some patients."""

from dataclasses import dataclass, fields, replace

import numpy as np

from causalrff.common.records import Array
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class Prediction:
    """Of one arm, the treated, against the reference. Each field has a value for each patient."""

    effect: Array
    effect_low: Array
    effect_high: Array
    outcome_control: Array
    outcome_treated: Array
    outside: Array  # whether a covariate is beyond what the study saw

    def widened(self, margin: float, bound: float) -> "Prediction":
        """With an independent error that alone has this `margin`. No effect passes the `bound`."""
        low = self.effect - np.hypot(self.effect - self.effect_low, margin)
        high = self.effect + np.hypot(self.effect_high - self.effect, margin)
        return replace(self, effect_low=low.clip(min=-bound), effect_high=high.clip(max=bound))


def prediction_columns(study: Study) -> dict[str, tuple[int, str]]:
    """The columns that `predict` writes for a `study`, each with its arm and field."""
    if not study.treatment.arms:
        return {field.name: (1, field.name) for field in fields(Prediction)}
    reference, *others = study.treatment.arms
    # "effect_low" would not do for an arm that is called low.
    effects = {
        f"effect_{label}_vs_{reference}{end}": (arm, f"effect{end}")
        for arm, label in enumerate(others, 1)
        for end in ("", "_low", "_high")
    }
    outcomes = {f"outcome_{reference}": (1, "outcome_control")}
    outcomes |= {f"outcome_{name}": (arm, "outcome_treated") for arm, name in enumerate(others, 1)}
    return effects | outcomes | {"outside": (1, "outside")}
