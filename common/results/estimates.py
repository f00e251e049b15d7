"""Average effects, as results.json holds them."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Count = int | None
"""None if it is withheld under `min_cell`, or if a private run did not release it."""

# Notes, which say why an estimate or its interval is missing.
ONE_ARM = "only one arm"
LACKS_AN_ARM = "not every arm"
NO_PATIENTS = "no patients"
NO_OUTCOME = "an arm has no outcome"
LACKS_CONFOUNDER = "a confounder is not recorded"
WITHHELD = "withheld: few patients"
DROWNED = "the noise hides so few patients"
NO_OVERLAP = "no overlap between the arms"
SHRUNK = "no interval: shrinkage biases it"

Estimator = Literal["crude", "causalrff", "doubly_robust"]


class Entry(BaseModel):
    """Any part of the results. What is not available is None, never NaN."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Caution(Entry):
    """A warning: a code for scripts, and whole sentences for a clinician."""

    code: str
    message: str


class Estimate(Entry):
    """A number with its 95% interval. A ratio's `std_error` is that of its logarithm."""

    estimate: float | None = None
    std_error: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    rows: Count = None
    note: str | None = None  # why the estimate or its interval is missing


Effects = dict[str, Estimate]
"""For each `Estimator`: treated minus control, in the outcome's units."""


class Contrast(Entry):
    """Both arms' mean outcomes, and the ways to compare them. Ratios are for a binary outcome."""

    control: Estimate
    treated: Estimate
    difference: Estimate
    risk_ratio: Estimate | None = None
    odds_ratio: Estimate | None = None


Contrasts = dict[str, Contrast]
"""Unadjusted ("crude"), and doubly robust for everybody ("ate") and for one other estimand."""


class Arm(Entry):
    """The mean outcome as it was seen, and as it would be had the plan's patients all been here."""

    rows: Count = None
    events: Count = None
    crude: Estimate = Estimate()
    doubly_robust: Estimate = Estimate()


class Subgroup(Entry):
    covariate: str
    level: str | None  # None for the patients who lack the covariate
    rows: Count = None
    treated: Count = None
    effects: Effects
    contrasts: Contrasts = Field(default_factory=dict)
    interaction_p: float | None = None  # that the covariate's levels all have one effect
