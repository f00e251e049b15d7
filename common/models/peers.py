"""Peer groups: which sites are alike, how alike, and what one group borrows from the others."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import softmax

from causalrff.common.models.linear import Departures, Quadratic
from causalrff.common.records import Array

# The correlations between two sites' weights that are weighed, and their prior. It leans towards
# alike, because hospitals that join one study usually are, and small ones cannot show it.
CORRELATIONS = np.array([0, 0.3, 0.6, 0.8, 0.9, 0.97, 0.999])
LOG_PRIOR = np.log([1, 1, 1, 1, 1, 2, 8])
# Sites are peers while their mean correlation is above this. With no evidence it is 0.84.
PEER_CORRELATION = 0.75


@dataclass(frozen=True)
class Observations:
    """What sites' rows say of their leading weights, apart from the prior: (sites, directions)."""

    precision: Array
    shift: Array  # the precision times the estimate

    @classmethod
    def of(cls, mean: Array, variance: Array) -> "Observations":
        """From each weight's posterior `mean` and `variance` under the prior N(0, 1)."""
        return cls(np.maximum(1 / variance - 1, 0), mean / variance)

    def take(self, sites: Array) -> "Observations":
        """Those of some `sites`."""
        return Observations(self.precision[sites], self.shift[sites])

    def of_common_part(self, correlation: float) -> tuple["Observations", float]:
        """What they say together of μ, if each site's weights are √ρ·μ + δ for this `correlation`.

        Also gives the log likelihood of the `correlation`, but for a constant.
        """
        damping = 1 / (1 + (1 - correlation) * self.precision)
        own = np.sum((1 - correlation) * damping * self.shift**2 + np.log(damping))
        precision = correlation * np.sum(damping * self.precision, axis=0)
        shift = np.sqrt(correlation) * np.sum(damping * self.shift, axis=0)
        common = np.sum(shift**2 / (1 + precision) - np.log1p(precision))
        return Observations(precision, shift), float(own + common) / 2

    def correlation(self) -> float:
        """The posterior mean of one correlation for all these sites."""
        evidence = [self.of_common_part(each)[1] for each in CORRELATIONS]
        return float(softmax(LOG_PRIOR + evidence) @ CORRELATIONS)


def peer_groups(observed: Observations) -> Array:
    """(sites,): each one's group, numbered in order, from what is `observed` of their weights."""
    if len(observed.precision) == 1:
        return np.zeros(1, np.int64)
    share = observed.precision / (1 + observed.precision)
    mean = observed.shift / (1 + observed.precision)
    distances = []
    for site in range(len(mean) - 1):
        evidence = _pair_evidence(mean[site], share[site], mean[site + 1 :], share[site + 1 :])
        distances.append(1 - softmax(LOG_PRIOR + evidence, axis=1) @ CORRELATIONS)
    pairs = np.concatenate(distances)
    if pairs.max() < 1 - PEER_CORRELATION:
        return np.zeros(len(mean), np.int64)
    trees = scipy.cluster.hierarchy  # slow to load, so only now
    labels = trees.fcluster(trees.linkage(pairs, "average"), 1 - PEER_CORRELATION, "distance")
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _pair_evidence(mean: Array, share: Array, means: Array, shares: Array) -> Array:
    """(others, correlations): log likelihoods for one site and each other, against independence."""
    rho = CORRELATIONS[:, None]
    means, shares = means[:, None, :], shares[:, None, :]
    left = 1 - rho**2 * share * shares
    agreement = 2 * rho * mean * means - rho**2 * (mean**2 * shares + means**2 * share)
    return np.asarray(0.5 * np.sum(agreement / left - np.log(left), axis=2))


def group_correlations(observed: Observations, groups: Array) -> tuple[Array, float]:
    """The correlation within each of the `groups`, and that between them, from the `observed`."""
    within, pooled = [], []
    for group in range(groups.max() + 1):
        members = observed.take(groups == group)
        within.append(members.correlation() if len(members.shift) > 1 else 1.0)
        pooled.append(members.of_common_part(within[-1])[0])
    together = Observations(
        *(np.array([vars(each)[key] for each in pooled]) for key in vars(observed))
    )
    return np.array(within), together.correlation() if len(pooled) > 1 else 0.0


def transfer_factors(groups: Array, within: Array, between: float) -> Array:
    """(sites, sites): each pair's correlation, from those `within` and `between` `groups`."""
    loading = np.sqrt(within)[groups]
    factors = np.outer(loading, loading) * np.where(np.equal.outer(groups, groups), 1, between)
    np.fill_diagonal(factors, 1)
    return np.asarray(factors)


def borrowed_priors(losses: list[Quadratic], variances: Array, between: float) -> list[Quadratic]:
    """Each group's prior, given what the other groups' rows say.

    Args:
        losses: Each group's, in its own weights μ.
        variances: The weights' prior variances. The first weight is the level, which is not lent.
        between: The correlation between any two groups' weights.
    """
    prior = Quadratic.prior(variances)
    if len(losses) == 1 or not between:
        return [prior] * len(losses)
    common = np.append(0, np.full(len(variances) - 1, between))
    loading, own, every = np.sqrt(common), (1 - common) * variances, np.arange(len(variances))
    lent = [Departures(loss, own).integrated(every, loading) for loss in losses]
    everybody = sum(lent, prior)
    return [(everybody + each * -1).posterior().loosened(loading, own).quadratic() for each in lent]
