"""A site's prior, given its peers' rows, and the wider priors that scores and intervals need."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.evidence import VARIANCE_SD
from causalrff.common.kernels.features import Block
from causalrff.common.models.design import Design
from causalrff.common.models.linear import Posterior, Quadratic
from causalrff.common.records import Array

# A baseline that is shrunk as far as prediction likes leaves confounding in the scores. Ten times
# the standard deviation removes a third of that bias in small studies, and adds little variance.
_LOOSENING = 100.0


@dataclass(frozen=True)
class SitePrior:
    """What is known of one site's weights before its rows are seen.

    Attributes:
        design: The site's, with the shared terms.
        group: The posterior of the group's weights: some leading features, and then those terms.
        variances: The prior's, for all features and those terms.
        within: The correlation between two members' weights.
    """

    design: Design
    group: Quadratic
    variances: Array
    within: float

    def distribution(self, factors: Array | None = None) -> Posterior:
        """That of the weights, had each feature's prior variance been multiplied by `factors`."""
        size, variances = self.design.features.size, self.variances.copy()
        variances[:size] *= 1 if factors is None else factors
        at = np.r_[: len(self.group.shift) - (len(variances) - size), size : len(variances)]
        change = Quadratic(np.diag((1 / variances - 1 / self.variances)[at]), np.zeros(len(at)))
        loading = np.where((at > 0) & (at < size), np.sqrt(self.within), 1)
        departure = (1 - self.within) * variances[at]
        departure[at == 0] = self.design.features.own_level
        return (self.group + change).posterior().loosened(loading, departure).placed(at, variances)

    def loose_baseline(self) -> Array:
        """The factors for a fit whose predictions go into doubly robust scores."""
        features = self.design.features
        return np.where((features.part == 0) & (features.block != Block.INTERCEPT), _LOOSENING, 1)

    def uncertain_variances(self, posterior: Posterior, repeats: float) -> Array:
        """The factors that turn each tuned variance of an effect into its posterior mean.

        Tuning finds the mode of its logarithm. Where the rows say little, it may well be far
        larger, and an interval that ignored that would be too narrow.

        Args:
            posterior: That of the weights, which shows how many of them the rows determine.
            repeats: How many times as many rows were behind the tuning.
        """
        features = self.design.features
        label, size = features.part * len(Block) + features.block, features.size
        learned = 1 - np.diag(posterior.covariance)[:size] / self.variances[:size]
        # Each well-determined weight brings a half to the information on a log variance.
        information = np.bincount(label, np.clip(learned, 0, 1)) * repeats / 2 + VARIANCE_SD**-2
        return np.where(features.part > 0, np.exp(0.5 / information)[label], 1)
