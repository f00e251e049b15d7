"""The tables that describe the patients and test the analysis, as results.json holds them."""

from typing import Literal

from pydantic import Field

from causalrff.common.results.estimates import Count, Entry, Estimate

IMBALANCE = 0.1  # a standardised difference above this is flagged
MOST_CLIPPED = 0.05  # with a larger share of weights at their bound, overlap is poor
MUCH_LOST = 0.1  # an arm that lacks more of its outcomes is named in the answer's own sentence

UNCONFIRMED = (
    "The model's differences in effect from one patient to the next were not confirmed on held-out "
    "patients. Do not use them to choose whom to treat. This does not weaken the average effect."
)

ArmName = Literal["control", "treated"]
ARM_NAMES: tuple[ArmName, ...] = ("control", "treated")
Kind = Literal["continuous", "level", "missing"]


class Patients(Entry):
    rows: Count = None
    treated: Count = None
    control: Count = None
    excluded: Count = None
    arms: dict[str, Count] = Field(default_factory=dict)  # by label, if there are more than two


class Exclusion(Entry):
    reason: str
    rows: Count = None
    sites: dict[str, Count] = Field(default_factory=dict)


class Cell(Entry):
    """The patients at a level, or those with a continuous value and its mean and sd."""

    count: Count = None
    mean: float | None = None
    sd: float | None = None


class Characteristic(Entry):
    """A line of the baseline table."""

    covariate: str
    kind: Kind
    level: str | None = None
    control: Cell
    treated: Cell
    arms: dict[str, Cell] = Field(default_factory=dict)  # by label, if there are more than two


class SiteCharacteristic(Entry):
    """A line of the baseline table by site, for all arms together. A level's count is rounded."""

    covariate: str
    kind: Kind
    level: str | None = None
    sites: dict[str, Cell]


class Gaps(Entry):
    covariate: str
    rows: Count = None
    sites: dict[str, Count] = Field(default_factory=dict)


class LostArm(Entry):
    """The patients of one arm who lack the outcome."""

    rows: Count = None
    share: float | None = None  # of the arm
    sites: dict[str, Count] = Field(default_factory=dict)
    # How far their outcomes would have to be, on average, from those of like patients who have one,
    tipping_point: float | None = None  # for the doubly robust estimate to be no effect,
    interval_tipping_point: float | None = None  # or for its interval to reach no effect


class IncompleteCovariate(Entry):
    covariate: str
    bias: float  # what an indicator of its missing values would leave in the estimate
    borrowed: bool  # whether the rows that lack it borrowed their effect from complete rows instead


class MissingConfounders(Entry):
    covariates: list[IncompleteCovariate]
    with_indicators: Estimate  # the doubly robust estimate if no row borrows its effect
    sites_left_out: list[str]  # those that lack such a covariate altogether


class Unrecorded(Entry):
    """A level that no patient has at these sites; with no level, a covariate that none has."""

    covariate: str
    level: str | None = None
    sites: list[str]


class Balance(Entry):
    """Standardised differences, treated minus control, before and after weighting."""

    covariate: str
    kind: Kind
    level: str | None = None
    before: float | None = None
    after: float | None = None
    flagged: bool = False
    weighted: dict[str, float] = Field(default_factory=dict)  # each arm's mean or share, after


class ArmOverlap(Entry):
    effective_rows: float | None = None
    propensity: tuple[float, float, float] | None = None  # the 10th, 50th and 90th percentiles


class SiteOverlap(Entry):
    share_clipped: float | None = None
    control: ArmOverlap = ArmOverlap()
    treated: ArmOverlap = ArmOverlap()


class Overlap(SiteOverlap):
    """The held-out chance of treatment, over all the sites that have both arms and at each."""

    c_statistic: float | None = None
    histogram: dict[ArmName, list[Count]] = Field(default_factory=dict)  # equal bins from 0 to 1
    sites: dict[str, SiteOverlap] = Field(default_factory=dict)


class BetweenSites(Entry):
    """Over the sites whose doubly robust effects have intervals."""

    sites: int
    q: float | None = None
    p_value: float | None = None
    i_squared: float | None = None
    tau2: float | None = None  # the variance of the sites' true effects
    random_effects: Estimate | None = None  # their mean, over all sites like these
    prediction_interval: tuple[float, float] | None = None  # for the effect at a new site
    leaving_out: dict[str, Estimate] = Field(default_factory=dict)

    @property
    def differ(self) -> bool:
        """Whether the sites differ beyond chance, and by much beside their own errors."""
        return self.p_value is not None and self.p_value < 0.05 and (self.i_squared or 0) > 0.5


class Heterogeneity(Entry):
    """The doubly robust score's slope on the held-out effect: 1 if real, and 0 if noise."""

    slope: float
    p_value: float  # one-sided

    @property
    def confirmed(self) -> bool:
        return self.p_value < 0.05


class TargetPopulation(Entry):
    """The site whose population the primary estimate is for. No other table counts its patients."""

    site: str
    rows: int
    effect: Estimate
    study_effect: Estimate  # in the other sites' own patients
    effective_rows: float  # what those count as, once they are weighted to be like the target's
    imbalance: float  # the largest standardised difference in a covariate that the weights leave


class EValue(Entry):
    """The risk ratio with both treatment and outcome that a hidden confounder would need."""

    estimate: float
    interval: float | None = None  # to bring the interval to no effect


class Curve(Entry):
    """The model's effect for a typical patient of one site, as one covariate changes."""

    site: str
    effect: list[float]
    low: list[float]
    high: list[float]


class ModelTerm(Entry):
    """A cut-off or a product that one of the models chose."""

    model: str  # "outcome", "propensity", "recorded", "competing" or "censoring"
    effect: bool  # whether it is part of the treatment's effect, and not of the baseline
    words: str


class Modifier(Entry):
    covariate: str
    values: list[float] | list[str]
    spread: float  # the effect's standard deviation along this covariate
    curves: list[Curve]
