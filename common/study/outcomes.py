"""The types of outcome. All that estimation needs to know of a type is here."""

import math
from dataclasses import dataclass
from typing import Literal

LikelihoodName = Literal["gaussian", "bernoulli", "poisson"]


@dataclass(frozen=True)
class OutcomeType:
    """What a plan's `outcome.type` means.

    Attributes:
        words: How a steward is told of it.
        likelihood: That of the outcome model.
        is_risk: Whether its mean is a risk. A risk is summarised by ratios as well as a difference,
            and the patients with and without the event are cells. Any other outcome is a
            measurement, which is ranked so that extreme values can be pulled in.
    """

    words: str
    likelihood: LikelihoodName
    is_risk: bool

    @property
    def is_timed(self) -> bool:
        """Whether each patient is followed for a time, and the risk is that by a horizon."""
        return self.likelihood == "poisson"

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and greatest that an arm's mean can be."""
        return (0.0, 1.0) if self.is_risk else (-math.inf, math.inf)

    @property
    def largest_effect(self) -> float:
        """How far apart two arms' means can be."""
        return self.bounds[1] - self.bounds[0]


OUTCOME_TYPES = {
    "continuous": OutcomeType("a measurement", "gaussian", is_risk=False),
    "binary": OutcomeType("an event", "bernoulli", is_risk=True),
    "survival": OutcomeType("the time to an event", "poisson", is_risk=True),
}
