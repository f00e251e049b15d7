"""What the totals decide by marginal likelihood: which terms to keep, and how wide the prior is."""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.features import Block, Features
from causalrff.common.kernels.terms import Term
from causalrff.common.models.linear import Departures, Quadratic
from causalrff.common.records import Array

OFFERED_PRICE = 2.0
"""For a term that another model has. It would confound, and it was not searched for here."""

# A tuned variance counts as this many weights' evidence when all the rows revise it.
_PRIOR_WEIGHTS = 2.0
# A term's prior variance is tried at these multiples of its estimate's, up to a jump of 5 SDs.
_VARIANCE_GRID = np.logspace(0, 7, 36)
_LARGEST_VARIANCE = 25.0


def price(term: Term, covariates: int) -> float:
    """The gain in twice the log evidence that a `term` must bring, among so many `covariates`.

    It is about the largest that chance gives over ten steps in each covariate, and half as much
    again for each further factor.
    """
    return 2 * math.log(10 * covariates) * (1 + (len(term.factors) - 1) / 2)


@dataclass(frozen=True)
class Scales:
    """Factors on the tuned prior: one for each feature's variance, and one for the noise's."""

    features: Array
    noise: float = 1.0


def revised_scales(
    losses: list[Quadratic],
    features: Features,
    terms: Array,
    scales: Scales,
    rows: float,
    steps: int,
) -> Scales:
    """Scales with more evidence, by MacKay's updates.

    Tuning saw a sample of the rows, without terms or learned directions, and each site by itself.

    Args:
        losses: Each group's, under the tuned noise, in the leading features and then the terms.
        features: Their parts and blocks.
        terms: The terms' prior variances.
        scales: Where to start.
        rows: How many rows are behind the losses, or 0 if the likelihood has no noise to learn.
        steps: How many updates to make.
    """
    label = features.part * len(Block) + features.block
    for _ in range(steps if losses else 0):
        squares, counts, misfit = np.zeros(label.max() + 1), np.zeros(label.max() + 1), 0.0
        for loss in losses:
            shared = len(loss.shift) - len(terms)
            variances = np.append(scales.features[:shared], terms)
            posterior = (loss * (1 / scales.noise) + Quadratic.prior(variances)).posterior()
            mean, learned = posterior.mean, 1 - np.diag(posterior.covariance) / variances
            squares += np.bincount(label[:shared], mean[:shared] ** 2, len(squares))
            counts += np.bincount(label[:shared], learned[:shared], len(counts))
            # What the mean leaves, and what its own fitting took from that.
            misfit += loss.squares - 2 * mean @ loss.shift + mean @ loss.precision @ mean
            misfit += scales.noise * learned.sum()
        revised = (squares + _PRIOR_WEIGHTS) / (counts + _PRIOR_WEIGHTS)
        scales = Scales(
            np.where(features.block == Block.INTERCEPT, 1, revised[label]),
            max(misfit / rows, 1e-3) if rows else 1.0,
        )
    return scales


def learned_variances(loss: Quadratic, usual: Array) -> Array:
    """Each weight's prior variance, given a `loss`. It starts from the `usual` one."""
    variances = usual
    for _ in range(5):
        posterior = (loss + Quadratic.prior(variances)).posterior()
        learned = 1 - np.diag(posterior.covariance) / variances
        variances = (posterior.mean**2 + _PRIOR_WEIGHTS * usual) / (learned + _PRIOR_WEIGHTS)
    return variances


def select_terms(losses: list[Quadratic], scales: Scales, variances: Array, prices: Array) -> Array:
    """Each candidate's prior variance, or 0 to leave it out (Tipping and Faul, 2003).

    Args:
        losses: Each group's, in the leading features and then all the candidates.
        scales: The features' prior variances, and the noise.
        variances: (candidates,): those to start from.
        prices: (candidates,): what each must gain, summed over the groups.
    """
    count, left = len(variances), []
    for loss in losses:
        shared = len(loss.shift) - count
        smooth = Departures(
            loss * (1 / scales.noise), np.append(scales.features[:shared], np.zeros(count))
        )
        left.append(smooth.integrated(shared + np.arange(count), np.ones(count)))
    precision, shift = np.array([q.precision for q in left]), np.array([q.shift for q in left])
    variances = variances.copy()
    for _ in range(4 * count):
        sparsity, quality = _given_the_others(precision, shift, variances)
        trials = _VARIANCE_GRID[:, None] / np.maximum(sparsity.mean(axis=0), 1e-9)
        trials = np.vstack([np.zeros(count), np.minimum(trials, _LARGEST_VARIANCE), variances])
        spread = trials[:, None, :] * sparsity
        gains = np.sum(quality**2 * trials[:, None, :] / (1 + spread) - np.log1p(spread), axis=1)
        gains -= prices * (trials > 0)
        change = gains.max(axis=0) - gains[-1]
        if change.max() < 0.1:
            break
        best = change.argmax()
        variances[best] = trials[gains[:, best].argmax(), best]
    return variances


def _given_the_others(precision: Array, shift: Array, variances: Array) -> tuple[Array, Array]:
    """(groups, candidates) twice: each one's precision and shift, given the other kept terms."""
    kept = np.flatnonzero(variances)
    coupling = precision[:, kept]
    covariance = np.linalg.inv(coupling[:, :, kept] + np.diag(1 / variances[kept]))
    mean = np.einsum("gij,gj->gi", covariance, shift[:, kept])
    sparsity = np.einsum("gii->gi", precision) - np.sum(coupling * (covariance @ coupling), axis=1)
    quality = shift - np.einsum("gi,gij->gj", mean, coupling)
    own = np.einsum("gii->gi", covariance)
    sparsity[:, kept], quality[:, kept] = 1 / own - 1 / variances[kept], mean / own
    return np.maximum(sparsity, 0), quality
