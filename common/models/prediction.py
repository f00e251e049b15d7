"""What a model says of some patients."""

from dataclasses import dataclass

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
