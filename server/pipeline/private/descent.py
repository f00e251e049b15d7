"""One head's fit by noisy gradients.

Features are nearly uncorrelated, so a Newton step with a diagonal curvature turns a site's gradient
into a noisy sight of its own best weights. Sights are averaged over rounds, and transfer turns the
averages into the next weights. At rest that solves the penalised fit, whatever the true curvature.
"""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.records import Array
from causalrff.server.pipeline.private.pooling import Pooling

LONGEST_STEP = 0.7
MEMORY = 2.5  # round t's sight gets MEMORY / (t + MEMORY) of the average, so early ones fade


@dataclass(frozen=True)
class Group:
    """Features that share a prior."""

    part: int  # 0 for the baseline, and 1 for the effect
    span: slice
    expected: float  # a weight's size, before any data

    def of(self, table: Array) -> Array:
        """A view of (..., parts, features)."""
        return table[..., self.part, self.span]


def feature_groups(parts: int, inputs: int, size: int, level: float) -> list[Group]:
    """In each part: the level, the linear terms, and each wave, since few waves serve both."""
    spans = [(slice(0, 1), 1 / level), (slice(1, 1 + inputs), inputs**-0.5)]
    spans += [(slice(start, start + 2), 0.3) for start in range(1 + inputs, size, 2)]
    scales = enumerate((0.7, 0.2)[:parts])
    return [Group(part, span, scale * share) for part, scale in scales for span, share in spans]


class Descent:
    """Tables are (sites, parts, features)."""

    def __init__(self, sites: int, parts: int, transfer: str, looseness: float = 1.0) -> None:
        """`looseness` is for the baseline's slopes."""
        self._transfer, self._looseness = transfer, looseness
        self.groups: list[Group] = []
        self.poolings: list[Pooling] = []
        self.weights = np.zeros((sites, parts, 0))
        self._seen, self._noise, self._variance = (self.weights.copy() for _ in range(3))
        self._ages = np.zeros(0)
        self._longest = np.full((sites, 1, 1), LONGEST_STEP)
        self._last = self.weights.copy()

    def use(self, inputs: int, size: int, level: float) -> None:
        """Keep what is known of the level and the linear terms, and start any waves from zero."""
        kept = min(len(self._ages), 1 + inputs)
        self._longest[:] = LONGEST_STEP
        self.groups = feature_groups(self.weights.shape[1], inputs, size, level)
        self._ages = np.pad(self._ages[:kept], (0, size - kept))
        self.weights, self._seen, self._noise, self._last = (
            np.pad(table[..., :kept], ((0, 0), (0, 0), (0, size - kept)))
            for table in (self.weights, self._seen, self._noise, self._last)
        )

    def step(self, gradient: Array, noise: float, curvature: Array, scatter: Array) -> None:
        """`noise` is the gradient's sd from privacy, and `scatter` its variance from sampling."""
        self._slow_down_on_overshoot(gradient, noise)
        self._ages += 1
        # Where privacy's noise is small beside sampling's, long steps cost nothing and go faster.
        free = np.minimum(0.5 * scatter / noise**2, 1)
        step = np.minimum(np.maximum(MEMORY / (self._ages + MEMORY), free), self._longest)
        self._seen += step * (self.weights - gradient / curvature - self._seen)
        self._noise = (1 - step) ** 2 * self._noise + (step * noise / curvature) ** 2
        self._variance = self._noise + scatter / curvature**2
        self.poolings = []
        for group in self.groups:
            seen, variance = group.of(self._seen), group.of(self._variance)
            pooling = Pooling.learn(seen, variance, group.expected, self._transfer)
            if group is self.groups[1]:
                pooling = replace(pooling, looseness=self._looseness)
            elif group.span.start:
                # The baseline's slopes show best how alike the sites are.
                pooling = pooling.as_apart_as(self.poolings[1])
            self.poolings.append(pooling)
            group.of(self.weights)[:] = self.poolings[-1].mean(seen, variance)

    def shrinkage(self, normals: Array) -> Array:
        """(draws, sites, parts, features) biases, from (draws, 1 + sites, parts, features)."""
        found = np.zeros((len(normals), *self.weights.shape))
        for group, pooling in zip(self.groups, self.poolings, strict=True):
            group.of(found)[:] = pooling.shrinkage(group.of(normals), group.of(self._variance))
        return found

    def errors(self, random: np.random.Generator, draws: int) -> Array:
        """Draws of the weights' error: from shrinkage, from sampling and from the noise."""
        sites, *shape = self.weights.shape
        found = self.shrinkage(random.standard_normal((draws, 1 + sites, *shape)))
        jitter = np.sqrt(self._variance) * random.standard_normal(found.shape)
        for group, pooling in zip(self.groups, self.poolings, strict=True):
            group.of(found)[:] += pooling.mean(group.of(jitter), group.of(self._variance))
        return found

    def _slow_down_on_overshoot(self, gradient: Array, noise: float) -> None:
        """A gradient that turns right round means that a site curves more than was assumed."""
        both = np.stack([gradient, self._last]).reshape(2, len(gradient), -1)
        turn = -np.sum(both[0] * both[1], axis=1)
        lengths = np.linalg.norm(both, axis=2)
        overshot = (turn > 0.6 * lengths.prod(axis=0)) & (turn > 3 * noise**2 * both.shape[2])
        self._longest[overshot] *= 0.6
        self._last = gradient
