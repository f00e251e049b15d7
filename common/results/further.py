"""The effects on a plan's further outcomes."""

from causalrff.common.results.diagnostics import ArmName
from causalrff.common.results.estimates import Entry, Estimate

LEAST_TO_CALIBRATE = 10  # negative controls. Fewer say too little of how their errors spread.


class OutcomeEffect(Entry):
    """The doubly robust effect on one outcome, for the plan's estimand and in its own units."""

    name: str
    effect: Estimate
    sites: int = 0  # how many are behind it
    p_value: float | None = None  # of no effect

    @property
    def is_shown(self) -> bool:
        """Whether its interval excludes no effect."""
        return self.p_value is not None and self.p_value < 0.05


class FurtherEffect(OutcomeEffect):
    """That on a secondary outcome or a negative control. The rest is for a risk."""

    risks: dict[ArmName, Estimate] | None = None
    risk_ratio: Estimate | None = None


class SecondaryEffect(FurtherEffect):
    holm_p_value: float | None = None  # adjusted for all of the plan's secondary outcomes
    favours: ArmName | None = None  # by the outcome's `better`, if that p-value is under 0.05


class AnalysisEffect(OutcomeEffect):
    """The effect on the plan's own outcome in one sensitivity analysis, for that one's estimand."""

    refused: int = 0  # by how many sites
