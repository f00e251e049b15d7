"""What a comparison across sites can say of its own assumption."""

from causalrff.common.results.estimates import Entry, Estimate

SITES_DISAGREE = 0.05  # a p-value


class ExternalControls(Entry):
    """Sites of the same arm should agree, once the covariates are allowed for.

    That can be tested only if two sites of one arm give their own figures.
    """

    treated_sites: list[str]
    control_sites: list[str]
    p_value: float | None = None
    site_sd: float | None = None  # of the sites' mean outcomes, beyond chance and the covariates
    widened: Estimate | None = None  # the primary estimate, were every site as far off as that

    @property
    def disagree(self) -> bool:
        """Whether they differ by more than chance explains."""
        return self.p_value is not None and self.p_value < SITES_DISAGREE
