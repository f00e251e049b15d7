"""Each arm against the reference, in a plan that lists its `arms`."""

from typing import Literal

from pydantic import Field

from causalrff.common.results.diagnostics import (
    ArmName,
    Balance,
    BetweenSites,
    EValue,
    Heterogeneity,
    LostArm,
    MissingConfounders,
    ModelTerm,
    Modifier,
    Overlap,
)
from causalrff.common.results.estimates import Contrasts, Effects, Entry, Estimate, Subgroup
from causalrff.common.results.further import AnalysisEffect, FurtherEffect, SecondaryEffect
from causalrff.common.results.survival import Survival


class ArmChecks(Entry):
    """The tables of one comparison that need no outcome. In them, "treated" is this arm."""

    arm: str
    missing_outcomes: dict[ArmName, LostArm] | None = None
    balance: list[Balance] | None = None
    overlap: Overlap | None = None
    negative_controls: list[FurtherEffect] = Field(default_factory=list)


class ArmComparison(ArmChecks):
    """All the tables of one comparison. Each is as the results' own of that name."""

    effect: Estimate  # the primary one
    p_value: float | None = None  # of no effect
    holm_p_value: float | None = None  # adjusted for all of the plan's comparisons
    effects: Effects
    site_effects: dict[str, Effects]
    ratios: dict[Literal["risk_ratio", "odds_ratio"], Effects] | None = None
    contrasts: Contrasts | None = None
    site_contrasts: dict[str, Contrasts] | None = None
    survival: Survival | None = None
    secondary: list[SecondaryEffect] = Field(default_factory=list)
    analyses: list[AnalysisEffect] = Field(default_factory=list)
    calibrated: Estimate | None = None
    subgroups: list[Subgroup] | None = None
    missing_confounders: MissingConfounders | None = None
    between_sites: BetweenSites | None = None
    heterogeneity: Heterogeneity | None = None
    e_value: EValue | None = None
    modifiers: list[Modifier] | None = None
    terms: list[ModelTerm] | None = None
