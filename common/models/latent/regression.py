"""Newton's method for the latent model's two regressions, and how errors pass through both."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.models.linear import Posterior, Quadratic
from causalrff.common.records import Array, Record, symmetric

MOST_NEWTON_STEPS = 12
_SETTLED = 0.01  # a squared step, in posterior standard deviations
_VARIANCE_UPDATES = 20


@dataclass(frozen=True, eq=False)
class RegressionLoss(Record):
    """A `Quadratic` in the shared weights, for unit noise, with intercepts at their best."""

    precision: Array  # its triangle
    shift: Array
    residuals: Array  # (2,): their sum of squares, or their count for an event, and their count


@dataclass(frozen=True, eq=False)
class Regression(Record):
    weights: Array
    variances: Array  # the prior's
    noise: Array  # ()


class NewtonFit:
    """One regression. Its first weights have a fixed prior, and each covariate learns its own.

    So a hundred levels that mean nothing cost nothing.

    Args:
        fixed: The prior variances of the first weights.
        blocks: The covariate of each later weight.
    """

    def __init__(self, fixed: Array, blocks: Array) -> None:
        self._fixed, self._blocks = fixed, np.unique(blocks, return_inverse=True)[1]
        variances = np.append(fixed, np.ones(len(blocks)))
        self.result = Regression(np.zeros(len(variances)), variances, np.array(1.0))
        self.trace: list[float] = []

    @property
    def settled(self) -> bool:
        return len(self.trace) > 1 and self.trace[-1] < _SETTLED

    def step(self, loss: RegressionLoss) -> None:
        """Move to the least of the `loss`, which was taken at the present weights."""
        first, (squares, rows) = len(self._fixed), loss.residuals
        noise = max(squares / rows, 1e-6) if rows > 0.5 else 1.0
        quadratic = Quadratic(symmetric(loss.precision), loss.shift) * (1 / noise)
        variances = self.result.variances.copy()
        # Once the weights are near, the prior stays, so that the steps can settle.
        for _ in range(_VARIANCE_UPDATES * (len(self._blocks) and len(self.trace) < 4)):
            found = (quadratic + Quadratic.prior(variances)).posterior()
            determined = 1 - np.diag(found.covariance)[first:] / variances[first:]
            sizes = np.bincount(self._blocks, found.mean[first:] ** 2)
            learned = sizes / np.maximum(np.bincount(self._blocks, determined), 1e-9)  # MacKay's
            variances[first:] = np.clip(learned, 1e-5, 1)[self._blocks]
        total = quadratic + Quadratic.prior(variances)
        weights = total.minimum()
        move = weights - self.result.weights
        self.trace.append(float(move @ total.precision @ move))
        self.result = Regression(weights, variances, np.array(noise))


@dataclass(frozen=True, eq=False)
class Slopes(Record):
    """Derivatives in the triangle of V, then the treatment's weights, and then the outcome's."""

    equations: Array  # (weights, all): of the regressions' gradients
    bias: Array  # (all,): of the summed bias


@dataclass(frozen=True, eq=False)
class Regressions(Record):
    treatment: Regression
    outcome: Regression

    @property
    def weights(self) -> Array:
        return np.append(self.treatment.weights, self.outcome.weights)


class Sandwich:
    """The delta method for some `regressions`, given the `total` of their sites' slopes."""

    def __init__(self, regressions: Regressions, total: Slopes) -> None:
        variances = np.append(regressions.treatment.variances, regressions.outcome.variances)
        self._regressions, self._first = regressions, len(total.bias) - len(variances)
        self._coupling = total.equations[:, : self._first]
        self._jacobian = total.equations[:, self._first :] + np.diag(1 / variances)
        self.total = total

    def multipliers(self, bias: Array) -> Array:
        """What turns a row's gradient into its influence on a sum with the slopes `bias`."""
        return np.asarray(self._inverse.T @ bias[self._first :])

    def information(self, equations: Array) -> Array:
        """The variance of the gradient of the rows behind some `equations`, if the model holds."""
        second = np.arange(len(equations)) >= len(self._regressions.treatment.weights)
        return np.asarray(equations[:, -len(equations) :] * np.equal.outer(second, second))

    def posterior(self, error: Array) -> Posterior:
        """That of V's error and the weights together, given the covariance of that `error`."""
        follow = np.vstack([np.eye(self._first), -self._inverse @ self._coupling])
        covariance = follow @ error @ follow.T
        own = self._inverse @ self.information(self._jacobian) @ self._inverse.T
        covariance[self._first :, self._first :] += own
        covariance += 1e-10 * np.eye(len(covariance))
        return Posterior(np.append(np.zeros(self._first), self._regressions.weights), covariance)

    @cached_property
    def _inverse(self) -> Array:
        return np.asarray(np.linalg.inv(self._jacobian))
