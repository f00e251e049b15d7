"""L-BFGS for many convex problems at once, at one evaluation of each a round.

SciPy's would treat them as one problem with one step length, and spend rounds on line searches.
"""

from collections import deque

import numpy as np

from causalrff.common.records import Array

MEMORY = 8


def _dot(left: Array, right: Array) -> Array:
    """(problems, 1): the inner product of each pair of rows."""
    return np.asarray(left[:, None, :] @ right[:, :, None])[:, 0]


class Descent:
    """Each row is one problem's variables, scaled so that its Hessian is near the identity.

    Evaluate at `trial`, pass the values to `tell`, and repeat until `converged`.
    """

    def __init__(self, start: Array, tolerance: Array) -> None:
        self.point = start.copy()
        self.trial = start
        self.distance = np.full(len(start), np.inf)  # the gradient's length, in tolerances
        self._tolerance = tolerance
        self._loss = np.full(len(start), np.inf)
        self._gradient = np.zeros_like(start)
        self._history: deque[tuple[Array, Array, Array]] = deque(maxlen=MEMORY)
        self._scale = np.ones((len(start), 1), start.dtype)
        self._step = np.ones((len(start), 1), start.dtype)

    @property
    def converged(self) -> bool:
        return bool(np.all(self.distance <= 1))

    def tell(self, loss: Array, gradient: Array) -> None:
        if np.isinf(self._loss).all():
            self._loss, self._gradient = loss, gradient
        else:
            self._judge(loss, gradient)
        self.distance = np.sqrt(_dot(self._gradient, self._gradient))[:, 0] / self._tolerance
        self.trial = self.point - self._direction() * (self._step * (self.distance > 1)[:, None])

    def _judge(self, loss: Array, gradient: Array) -> None:
        move, change = self.trial - self.point, gradient - self._gradient
        slope, bend = _dot(move, self._gradient), _dot(move, change)
        # Even a step that is turned down has measured the curvature.
        curved = bend > 0
        inverse = np.divide(1, bend, out=np.zeros_like(bend), where=curved)
        self._history.append((move, change, inverse))
        np.divide(bend, _dot(change, change), out=self._scale, where=curved)
        # Near the minimum, rounding hides the change in loss, but the two slopes still give it.
        rounding = 1e-6 * np.abs(self._loss)
        better = (loss < self._loss - rounding) | (
            (loss <= self._loss + rounding) & (2 * slope + bend <= 0)[:, 0]
        )
        self._step = np.where(better[:, None], np.minimum(1, 4 * self._step), 0.5 * self._step)
        self._loss = np.where(better, loss, self._loss)
        self.point[better], self._gradient[better] = self.trial[better], gradient[better]

    def _direction(self) -> Array:
        direction = self._gradient.copy()
        amounts = []
        for move, change, inverse in reversed(self._history):
            amounts.append(inverse * _dot(move, direction))
            direction -= amounts[-1] * change
        direction *= self._scale
        for move, change, inverse in self._history:
            direction += (amounts.pop() - inverse * _dot(change, direction)) * move
        return direction
