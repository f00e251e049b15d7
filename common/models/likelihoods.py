"""Likelihoods of one row, as functions of a linear model's prediction on a standardised scale."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from causalrff.common.records import Array
from causalrff.common.study.outcomes import LikelihoodName

# A row's logit follows a Newton step by at most this much. Beyond it the quadratic is no guide,
# and a row that overshoots has no curvature left to bring it back.
_LARGEST_STEP = 2.5
_LARGEST_RISE = 1.5  # in a log hazard, since a step down from an overshoot is never more than 1
_LARGEST_LOGIT = 14.0  # one in a million


def sigmoid(logits: Array) -> Array:
    """The probabilities that have these `logits`."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def bernoulli_loss(logits: Array, events: Array) -> tuple[Array, Array]:
    """log(1 + eᶯ) − yη and its slope in η, at `logits` η and `events` y. It works in place."""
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


def _followed(path: Array, largest_rise: float) -> Array:
    """Where each row ends if it starts at zero and follows a (rows, steps) `path` within limits."""
    found = np.zeros(len(path))
    for aim in path.T:
        found += (aim - found).clip(-_LARGEST_STEP, largest_rise)
    return found


def _squared_error(step: Array) -> Array:
    """A Newton `step` of Δ in a logit leaves an error of at most Δ²/2."""
    return np.asarray((np.minimum(step**2, _LARGEST_STEP**2) / 2) ** 2)


@dataclass(frozen=True)
class Linearised:
    """Each row's loss as ½·weight·(prediction − response)², which a Newton step minimises."""

    weights: Array  # (rows,)
    responses: Array  # (..., rows), like the targets
    about: Array | float = 0.0  # (rows,): the predictions at which it touches the true loss

    def with_weights(self, weights: Array) -> "Linearised":
        """The loss with the same slope where it touches, but the curvature of these `weights`."""
        ratio = np.divide(self.weights, weights, out=np.ones(len(weights)), where=weights > 0)
        responses = self.responses + (ratio - 1) * (self.responses - self.about)
        return Linearised(weights, responses, self.about)


@dataclass(frozen=True)
class GaussianLikelihood:
    """The target is `centre` + `sd`·prediction, plus normal noise. Its loss is for unit noise."""

    centre: float
    sd: float
    is_quadratic: ClassVar[bool] = True

    def standardise(self, targets: Array) -> Array:
        """`targets` on the scale of the predictions."""
        return (targets - self.centre) / self.sd

    def mean(self, predictions: Array) -> Array:
        """The expected targets, in their own units, at these `predictions`."""
        return self.centre + self.sd * predictions

    def linearise(self, path: Array, targets: Array) -> Linearised:
        """The loss of the `targets`, which is the same wherever a `path` of predictions leads."""
        return Linearised(np.ones(len(path)), self.standardise(targets))

    def unsettled(self, path: Array) -> Array:
        """Zeros for each row of a `path`, since one Newton step is exact."""
        return np.zeros(len(path))


@dataclass(frozen=True)
class BernoulliLikelihood:
    """The target's logit is logit(`centre`) + prediction / √(`centre`·(1 − `centre`))."""

    centre: float
    is_quadratic: ClassVar[bool] = False

    @property
    def sd(self) -> float:
        return math.sqrt(self.centre * (1 - self.centre))

    def standardise(self, targets: Array) -> Array:
        """`targets` on the scale that the predictions have near zero."""
        return (targets - self.centre) / self.sd

    def mean(self, predictions: Array) -> Array:
        """The probabilities at these `predictions`."""
        return sigmoid(self._level + predictions / self.sd)

    def linearise(self, path: Array, targets: Array) -> Linearised:
        """The loss of the `targets`, about the end of a (rows, steps) `path` of predictions."""
        logits = self._follow(path)
        risks = sigmoid(logits)
        variances = risks * (1 - risks)
        responses = self.sd * (logits - self._level + (targets - risks) / variances)
        return Linearised(variances / self.sd**2, responses, self.sd * (logits - self._level))

    def unsettled(self, path: Array) -> Array:
        """For each row, about how far the Newton step after a `path`'s last would move its loss."""
        if not path.shape[1]:
            return np.ones(len(path))
        step = self._level + path[:, -1] / self.sd
        step = np.clip(step, -_LARGEST_LOGIT, _LARGEST_LOGIT) - self._follow(path[:, :-1])
        risks = sigmoid(self._follow(path))
        return np.asarray(risks * (1 - risks) * _squared_error(step))

    @property
    def _level(self) -> float:
        return math.log(self.centre / (1 - self.centre))

    def _follow(self, path: Array) -> Array:
        logits = self._level + _followed(path / self.sd, _LARGEST_STEP)
        return np.asarray(logits.clip(-_LARGEST_LOGIT, _LARGEST_LOGIT))


@dataclass(frozen=True)
class PoissonLikelihood:
    """The target is a count with the mean `centre`·exp(prediction / √`centre`).

    For a hazard, a row's target is its events over its exposure, and `Exposure` weights its loss.
    """

    centre: float
    is_quadratic: ClassVar[bool] = False

    @property
    def sd(self) -> float:
        return math.sqrt(self.centre)

    def standardise(self, targets: Array) -> Array:
        """`targets` on the scale that the predictions have near zero."""
        return (targets - self.centre) / self.sd

    def relative(self, predictions: Array) -> Array:
        """The relative hazards at these `predictions`."""
        return np.asarray(np.exp(np.clip(predictions / self.sd, -_LARGEST_LOGIT, _LARGEST_LOGIT)))

    def mean(self, predictions: Array) -> Array:
        """The risks at these `predictions`, roughly, for one that is the `centre` at zero."""
        return np.asarray(-np.expm1(math.log1p(-self.centre) * self.relative(predictions)))

    def reached(self, path: Array) -> Array:
        """The relative hazards at the end of a (rows, steps) `path` of predictions."""
        return self.relative(self.sd * _followed(path / self.sd, _LARGEST_RISE))

    def linearise(self, path: Array, targets: Array) -> Linearised:
        """The loss of the `targets`, about the end of a (rows, steps) `path` of predictions."""
        relative = self.reached(path)
        step = targets / (self.centre * relative) - 1
        about = self.sd * np.log(relative)
        return Linearised(relative, about + self.sd * step, about)

    def unsettled(self, path: Array) -> Array:
        """As for `BernoulliLikelihood`, of a `path`. Few rows can expect more than one event."""
        if not path.shape[1]:
            return np.ones(len(path))
        step = np.log(self.relative(path[:, -1]) / self.reached(path[:, :-1]))
        expected = np.minimum(self.centre * self.reached(path), 1)
        return np.asarray(expected * _squared_error(step))


Likelihood = GaussianLikelihood | BernoulliLikelihood | PoissonLikelihood


def likelihood(name: LikelihoodName, centre: float, sd: float) -> Likelihood:
    """The likelihood of this `name`, for a target with the mean `centre` and this `sd`."""
    if name == "gaussian":
        return GaussianLikelihood(centre, sd)
    return BernoulliLikelihood(centre) if name == "bernoulli" else PoissonLikelihood(centre)
