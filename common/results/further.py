"""The effects on a plan's further outcomes."""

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


class SecondaryEffect(OutcomeEffect):
    holm_p_value: float | None = None  # adjusted for all of the plan's secondary outcomes


class AnalysisEffect(OutcomeEffect):
    """The effect on the plan's own outcome in one sensitivity analysis, for that one's estimand."""

    refused: int = 0  # by how many sites
