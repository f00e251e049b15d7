"""One model's fit by noisy gradients, in which sites borrow as far as their weights agree.

The curvature has too many numbers to survive the noise. But the features are nearly uncorrelated,
so a step with its diagonal alone gives a noisy estimate of a site's own best weights. Those are
averaged over the rounds, and shrunk. At rest that is the penalised fit, whatever the curvature.
"""

import math

import numpy as np
from scipy.special import softmax

from causalrff.common.models.peers import CORRELATIONS, LOG_PRIOR
from causalrff.common.records import Array
from causalrff.server.pipeline.denoise import CLEAR

# Round t's step is this / (t + this). The start's error then fades as t⁻²·⁵, for 1.6 times the
# variance of a plain average.
_MEMORY = 2.5
_LONGEST_STEP = 0.8  # which is stable while the diagonal is at least 0.4 of the true curvature
_SIZES = np.geomspace(0.02, 6, 12)[:, None]  # of a block's weights, over what was expected
_SIZE_PRIOR = np.log(_SIZES / (1 + _SIZES**2))  # a half-Cauchy, on that grid
_EFFECT_SIZE = 0.25  # of an effect's weights, over a baseline's: a sixteenth of the variance
_ALLOWED = {"learned": CORRELATIONS, "pooled": CORRELATIONS[-1], "none": CORRELATIONS[0]}


class Descent:
    """Tables have a `shape` of (sites, parts, features). A site's level never follows `transfer`.

    The baseline's prior variance is taken `looseness` times, since shrinking it leaves confounding.
    """

    def __init__(self, shape: tuple[int, ...], transfer: str, looseness: float) -> None:
        self._prior = np.where(np.isin(CORRELATIONS, _ALLOWED[transfer]), LOG_PRIOR, -np.inf)
        self.weights, self.variance, self._seen, self._noise, self._last = np.zeros((5, *shape))
        self._ages, self._longest = np.zeros(shape[2]), np.full((shape[0], 1, 1), _LONGEST_STEP)
        self._looseness, self.correlation = looseness, 1.0

    def widen(self, size: int) -> None:
        """Add features up to this `size`."""
        for name in ("weights", "variance", "_seen", "_noise", "_last", "_ages"):
            table = getattr(self, name)
            more = [(0, 0)] * (table.ndim - 1) + [(0, size - table.shape[-1])]
            setattr(self, name, np.pad(table, more))

    def step(self, pull: Array, noise: float, curvature: Array, scatter: Array) -> None:
        """Take in a round's `pull`, with its `noise`, `curvature` and variance from `scatter`."""
        # A pull that clearly turns by over 120° means that a site curves more than was assumed.
        # Its step is halved, and takes two rounds that turn by under 60° to grow back.
        turn = -np.sum(pull * self._last, axis=(1, 2))
        lengths = np.linalg.norm(pull, axis=(1, 2)) * np.linalg.norm(self._last, axis=(1, 2))
        clear = np.abs(turn) > np.maximum(lengths / 2, CLEAR * noise**2 * pull[0].size)
        factors = np.where(clear, np.where(turn > 0, 0.5, math.sqrt(2)), 1)[:, None, None]
        self._longest = np.minimum(self._longest * factors, _LONGEST_STEP)
        # Where the noise is small beside sampling's, long steps cost nothing and go faster.
        step = np.maximum(_MEMORY / (self._ages + _MEMORY), scatter / noise**2 / 2)
        step, self._ages, self._last = np.minimum(step, self._longest), self._ages + 1, pull
        self._seen += step * (self.weights + pull / curvature - self._seen)
        self._noise = (1 - step) ** 2 * self._noise + (step * noise / curvature) ** 2
        self.variance = self._noise + scatter / curvature**2

    def shrink(self, blocks: list[tuple[slice, float]]) -> None:
        """After a step: the posterior, for a `FeatureSet`'s `blocks`."""
        prior = self._prior
        for part in range(self.weights.shape[1]):
            for place, (span, size) in enumerate(blocks):
                at, own = (slice(None), part, span), prior if part or place else 0 * LOG_PRIOR
                learned = self._shrink(at, size * (_EFFECT_SIZE if part else 1), own)
                if (part, place) == (0, 1):  # the baseline's slopes show best how alike sites are
                    prior, self.correlation = np.log(learned + 1e-300), learned @ CORRELATIONS

    def _shrink(self, at: tuple[slice, int, slice], size: float, prior: Array) -> Array:
        """A weight is a common part and a site's own. Gives the posterior of their correlation."""
        seen, variance, squares = self._seen[at], self.variance[at], (size * _SIZES) ** 2
        common, own = (squares * CORRELATIONS)[..., None], squares * (1 - CORRELATIONS)
        precision = 1 / (variance + own[..., None, None])  # (sizes, correlations, sites, features)
        growth, pooled = 1 + common * precision.sum(axis=2), np.sum(precision * seen, axis=2)
        evidence = np.sum(np.log(precision) - precision * seen**2, axis=(2, 3))
        evidence += np.sum(common * pooled**2 / growth - np.log(growth), axis=2)
        # Posterior means, so that a difference which the noise could hide still counts.
        chances = softmax(evidence / 2 + _SIZE_PRIOR + prior)
        common, own = (np.sum(chances * np.sqrt(each)) ** 2 for each in (common[..., 0], own))
        common, precision = common * (1 if at[1] else self._looseness), 1 / (variance + own)
        doubt, trust = common / (1 + common * precision.sum(axis=0)), own * precision
        self.weights[at] = trust * seen + (1 - trust) * doubt * np.sum(precision * seen, axis=0)
        self.variance[at] = trust * variance + (1 - trust) ** 2 * doubt
        return np.asarray(chances.sum(axis=0))
