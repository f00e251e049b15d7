"""What results.json holds of a survival outcome, beyond the risks by the horizon."""

from causalrff.common.results.diagnostics import ArmName
from causalrff.common.results.estimates import Count, Entry, Estimate

SHORT_FOLLOW_UP = "follow-up ends before the horizon"


class CurvePoint(Entry):
    """An arm's risk by one time. The band holds at all times in both arms at once."""

    time: float
    risk: float
    ci_low: float | None = None
    ci_high: float | None = None
    band_low: float | None = None
    band_high: float | None = None
    at_risk: Count = None  # still followed, and free of any event


class MarginalHazardRatio(Estimate):
    constant_p: float | None = None  # that the ratio is the same at all times


class ArmFollowUp(Entry):
    """How an arm's patients stood at the horizon."""

    events: Count = None
    competing: Count = None
    censored: Count = None
    followed: Count = None  # to the horizon, free of any event
    mean_time: float | None = None  # under follow-up, up to the horizon


class Survival(Entry):
    """Times are in the plan's unit. A set of curves that cannot be given is empty."""

    curves: dict[ArmName, list[CurvePoint]]
    crude_curves: dict[ArmName, list[CurvePoint]]
    restricted_mean: Estimate  # treated minus control, in mean time free of the event
    restricted_means: dict[ArmName, Estimate]
    hazard_ratio: MarginalHazardRatio
    follow_up: dict[ArmName, ArmFollowUp]  # at the sites that have both arms
    site_follow_up: dict[str, dict[ArmName, ArmFollowUp]]
