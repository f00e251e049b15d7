"""What results.json holds. Small counts are withheld before anything is put here."""

from typing import Literal

from pydantic import Field

from causalrff.common.results.blinding import Blinding, Diagnostics
from causalrff.common.results.bounds import ConfounderBound
from causalrff.common.results.codes import Codes
from causalrff.common.results.comparisons import ArmComparison
from causalrff.common.results.diagnostics import (
    ArmName,
    Balance,
    BetweenSites,
    Characteristic,
    EValue,
    Exclusion,
    Gaps,
    Heterogeneity,
    LostArm,
    MissingConfounders,
    ModelTerm,
    Modifier,
    Overlap,
    Patients,
    SiteCharacteristic,
    TargetPopulation,
    Unrecorded,
)
from causalrff.common.results.estimates import (
    Arm,
    Caution,
    Contrasts,
    Effects,
    Entry,
    Estimate,
    Estimator,
    Subgroup,
)
from causalrff.common.results.external import ExternalControls
from causalrff.common.results.feasibility import LeftOut
from causalrff.common.results.further import AnalysisEffect, FurtherEffect, SecondaryEffect
from causalrff.common.results.survival import Survival
from causalrff.common.results.targeting import Targeting
from causalrff.common.study.plan import Study

__all__ = [
    "FORMAT",
    "Absence",
    "Caution",
    "Convergence",
    "Described",
    "Estimate",
    "LatentFacts",
    "Manifest",
    "PeerSites",
    "PrivacySpent",
    "Results",
    "Sent",
    "TransferFactors",
]

FORMAT = 1


class Absence(Entry):
    what: str  # such as "The baseline table"
    why: str  # a whole sentence


class PrivacySpent(Entry):
    epsilon: float
    delta: float
    # Each kind of release, in words, and its share of the budget.
    split: dict[str, float] = Field(default_factory=dict)
    noise_std_error: float | None = None  # the noise's part of the primary estimate's
    sampling_std_error: float | None = None  # what that would be without noise
    count_noise: float | None = None  # the standard deviation of each site's row count


class PeerSites(Entry):
    """A peer group."""

    sites: list[str]
    within: float  # the transfer factor between two of them


class TransferFactors(Entry):
    """Sites of two groups have the factor `between` times the root of both groups' `within`."""

    sites: list[str]
    factors: list[list[float]]  # for each pair of sites; empty if there are many sites
    groups: list[PeerSites] = Field(default_factory=list)
    between: float | None = None


class LatentFacts(Entry):
    dimension: int
    acceptance_rate: float | None = None  # of Metropolis–Hastings proposals, if it was the sampler
    minimax_lower_bound: float | None = None
    proxies: list[str] | None = None  # the covariates that were used as such
    reliability: list[float] | None = None  # the share of each dimension's variance that they show


class Convergence(Entry):
    stage: str
    measure: str  # what the trace is, in words
    trace: list[float]  # one value a round
    converged: bool | None = None  # None for a stage that has no test
    logarithmic: bool = False


class Sent(Entry):
    replies: int
    bytes: int


class Manifest(Entry):
    plan_hash: str
    seed: int
    versions: dict[str, str]
    stages: dict[str, int]  # each one's rounds
    operations: dict[str, str]  # what a site sends for each, in words
    sent: dict[str, Sent]


class Results(Entry):
    """Every table from `arms` on is optional: `absent` says why one that is expected is missing."""

    format: Literal[1] = 1
    study: Study
    sites: dict[str, Patients]
    total: Patients
    primary: Estimator
    effects: Effects
    site_effects: dict[str, Effects]
    transfer: TransferFactors
    rounds: int
    warnings: list[Caution] = Field(default_factory=list)
    left_out: list[LeftOut] = Field(default_factory=list)  # the plan's sites that took no part
    absent: list[Absence] = Field(default_factory=list)
    blinding: Blinding | None = None
    privacy: PrivacySpent | None = None
    min_cell: int = 0  # the strictest site's, which applies to every table
    manifest: Manifest

    arms: dict[str, Arm] | None = None  # by the names in `Study.arms`
    # If the plan lists its arms. Every other table's "treated" is then the first comparison's arm.
    comparisons: list[ArmComparison] = Field(default_factory=list)
    ratios: dict[Literal["risk_ratio", "odds_ratio"], Effects] | None = None
    contrasts: Contrasts | None = None
    site_contrasts: dict[str, Contrasts] | None = None
    survival: Survival | None = None
    secondary: list[SecondaryEffect] = Field(default_factory=list)
    negative_controls: list[FurtherEffect] = Field(default_factory=list)
    analyses: list[AnalysisEffect] = Field(default_factory=list)
    calibrated: Estimate | None = None  # the primary estimate, given the negative controls' errors
    subgroups: list[Subgroup] | None = None
    exclusions: list[Exclusion] | None = None
    baseline: list[Characteristic] | None = None
    site_baseline: list[SiteCharacteristic] | None = None
    missing: list[Gaps] | None = None
    missing_outcomes: dict[ArmName, LostArm] | None = None
    missing_confounders: MissingConfounders | None = None
    unrecorded: list[Unrecorded] | None = None
    balance: list[Balance] | None = None
    codes: Codes | None = None
    overlap: Overlap | None = None
    between_sites: BetweenSites | None = None
    heterogeneity: Heterogeneity | None = None
    target: TargetPopulation | None = None
    external_controls: ExternalControls | None = None
    targeting: Targeting | None = None
    e_value: EValue | None = None
    confounder_bounds: list[ConfounderBound] = Field(default_factory=list)
    modifiers: list[Modifier] | None = None
    terms: list[ModelTerm] | None = None
    latent: LatentFacts | None = None
    convergence: list[Convergence] | None = None


Described = Results | Diagnostics
"""Whatever has the tables that describe a study's patients and their balance."""
