"""What a model says of some patients."""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.records import Array


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each field has one value for each patient."""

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
