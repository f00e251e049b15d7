"""Pointwise losses, apart from the linear map. A score is on the standardised target's scale."""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.scaling import Scaling
from causalrff.common.records import Array
from causalrff.common.study.plan import Study


def sigmoid(logits: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def bernoulli_loss(logits: Array, events: Array) -> tuple[Array, Array]:
    """log(1 + eᶯ) − yη, and its slope in η. It is a site's hottest loop, so it works in place."""
    tail = np.abs(logits)
    np.negative(tail, out=tail)
    np.exp(tail, out=tail)
    tail += 1
    loss = np.log(tail)
    slope = np.reciprocal(tail, out=tail)
    slope -= 0.5
    np.copysign(slope, logits, out=slope)
    slope += 0.5 - events
    loss += np.maximum(logits, 0)
    loss -= events * logits
    return loss, slope


@dataclass(frozen=True)
class GaussianLoss:
    """(score − standardised target)² / (2·noise)."""

    centre: float
    sd: float
    noise: float

    @property
    def curvature(self) -> float:
        """The second derivative at a score of zero."""
        return 1 / self.noise

    def standardise(self, values: Array) -> Array:
        return (values - self.centre) / self.sd

    def targets(self, values: Array) -> Array:
        """The target as `__call__` takes it."""
        return self.standardise(values)

    def __call__(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """The loss, and its slope in the score."""
        residuals = scores - targets
        slope = residuals / self.noise
        return 0.5 * residuals * slope, slope

    def mean(self, scores: Array) -> Array:
        """The expected target, in its own units."""
        return self.centre + self.sd * scores


@dataclass(frozen=True)
class LogisticLoss:
    """The Bernoulli loss at the logit η = logit(rate) + score / √(rate·(1 − rate))."""

    rate: float
    curvature: float = 1.0

    @property
    def sd(self) -> float:
        return math.sqrt(self.rate * (1 - self.rate))

    def standardise(self, values: Array) -> Array:
        return (values - self.rate) / self.sd

    def targets(self, values: Array) -> Array:
        return values

    def __call__(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        loss, slope = bernoulli_loss(self._logits(scores), targets)
        slope /= self.sd
        return loss, slope

    def mean(self, scores: Array) -> Array:
        return sigmoid(self._logits(scores))

    def _logits(self, scores: Array) -> Array:
        logits = scores / self.sd
        logits += math.log(self.rate / (1 - self.rate))
        return logits


Loss = GaussianLoss | LogisticLoss


def outcome_loss(study: Study, scaling: Scaling, noise: float = 1.0) -> Loss:
    if study.outcome.type == "binary":
        return LogisticLoss(float(scaling.outcome_mean))
    return GaussianLoss(float(scaling.outcome_mean), float(scaling.outcome_sd), noise)


def treatment_loss(scaling: Scaling) -> Loss:
    return LogisticLoss(float(scaling.treated_share))
