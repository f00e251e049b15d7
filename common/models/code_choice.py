"""Which codes to adjust for, from the z statistics of their links with treatment and outcome.

Leaving a code out biases the estimate by about z_treatment·z_outcome/√rows standard errors. No rule
here looks at the direction of that bias, so codes that are chosen by chance move nothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.models.nuisance import TOLERATED_BIAS
from causalrff.common.records import Array

# A code that shares under a third of a stronger one's link may well owe all of it to that one.
_WEAKEST_IN_BATCH = 1 / 9
# By Akaike's criterion, a bias is worth the variance of removing it once its z² passes this.
_WORTH_ITS_VARIANCE = 2.0
_BEYOND_CHANCE = 3.0  # a z that one study in 370 passes


def chance_limit(codes: int) -> float:
    """About the largest z² that chance gives among so many `codes`."""
    return 2 * math.log(max(codes, 10))


@dataclass(frozen=True, eq=False)
class Links:
    """Each is given the covariates and the codes chosen so far, and is 0 for those codes."""

    treatment: Array  # (other arms, codes)
    outcome: Array  # (codes,), given the arm too
    limit: float  # the `chance_limit`
    rows: int

    @property
    def with_treatment(self) -> Array:
        """(codes,): those whose link with it is beyond chance."""
        return np.asarray(np.max(self.treatment**2, axis=0) > self.limit)

    @property
    def with_outcome(self) -> Array:
        """(codes,): those whose link with it is beyond chance."""
        return np.asarray(self.outcome**2 > self.limit)

    @property
    def bias(self) -> float:
        """What leaving out all of them may add, in standard errors; or 0 if chance explains it."""
        products = self.treatment * self.outcome
        sums = np.abs(products.sum(axis=1))
        beyond = sums > _BEYOND_CHANCE * np.linalg.norm(products, axis=1)
        return float(np.max(sums * beyond) / math.sqrt(self.rows))

    def in_order(self, among: Array) -> Array:
        """The places of the codes `among` these, the likeliest to confound first."""
        treatment, outcome = np.max(self.treatment**2, axis=0), self.outcome**2
        strength = np.maximum(treatment, 1) * np.maximum(outcome, 1e-9)
        return np.asarray(np.flatnonzero(among)[np.argsort(-strength[among], kind="stable")])

    def strongest(self) -> Array:
        """The codes to add before the others are looked at again. They predict the outcome."""
        least = _WEAKEST_IN_BATCH * np.max(self.outcome**2, initial=0)
        return self.in_order(self.with_outcome & (self.outcome**2 >= least))

    def last(self, one_outcome: bool) -> Array:
        """The codes to add at the end. Those linked only with treatment cost precision.

        They are still added if together they show a bias, since each may be a confounder whose link
        with the outcome is faint; or unless these links are with the study's `one_outcome`.
        """
        products = self.treatment * self.outcome
        alone = self.with_treatment & ~self.with_outcome
        spread = np.sum(self.treatment[:, alone] ** 2, axis=1)
        biased = np.any(products[:, alone].sum(axis=1) ** 2 > _WORTH_ITS_VARIANCE * spread)
        # Chance passes half the limit with a product about as seldom as the limit with a square.
        both = ~self.with_treatment & (np.max(np.abs(products), axis=0) > self.limit / 2)
        chosen = self.with_outcome | both | (alone & (biased or not one_outcome))
        rest = Links(self.treatment * ~chosen, self.outcome, self.limit, self.rows)
        # Where many faint confounders add up, every code that is worth its variance is taken.
        faint = ~chosen & (np.max(np.abs(products), axis=0) > _WORTH_ITS_VARIANCE)
        faint &= rest.bias > TOLERATED_BIAS
        return np.append(self.in_order(chosen), self.in_order(faint))
