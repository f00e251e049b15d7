"""What the effect could be under a hidden confounder as strong as a covariate."""

from causalrff.common.results.estimates import Entry


class ConfounderBound(Entry):
    covariate: str
    of_outcome: float | None = None  # the share of the outcome's residual variance that it explains
    of_weights: float | None = None  # the share by which it raises the weights' mean square
    bias: float | None = None  # the most that it could cause, in the outcome's units
    low: float | None = None  # the doubly robust estimate, less that bias
    high: float | None = None
    ci_low: float | None = None  # its interval, widened by that bias
    ci_high: float | None = None
    note: str | None = None  # why there is no bound
