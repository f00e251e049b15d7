"""Normal scores through pooled quantiles, so that no unit, skew or stray value spoils a scale."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from causalrff.common.records import Array, Record

UNBOUNDED = 1e300  # records hold only finite numbers

# A quantile further out than the 98th percentile could itself be a code such as 999.
_SOUND_QUANTILE = 0.98
# A value is stray if it is beyond where the tail's own curve puts one patient in 300,000 ...
_STRAY_SCORE = 4.5
# ... by three times the way from the median to that percentile: 11 SDs in all, for a bell curve.
_STRAY_MARGIN = 3.0
# Nothing shared is further from the median than 2.5 times the outer knot, beyond which lie at least
# `min_cell` patients. So no one patient's value can outweigh the others' in a sum.
_FENCE_MARGIN = 1.5
# n times the scores' mean squared distance from a line is about 1 for a bell curve, and seldom 2.
_CHANCE_CURVATURE = 2.0


@dataclass(frozen=True, eq=False)
class RankScale(Record):
    """How one continuous column is read. Pairs are (low, high)."""

    knots: Array  # round values, at which a term may step
    values: Array  # (nodes,), rising; the two ends are the edges of what the study saw
    scores: Array  # (nodes,): the normal score at each, with mean 0 and variance 1
    median: Array  # ()
    mean: Array  # (), roughly
    sd: Array  # (), roughly
    fence: Array  # (2,), to which values are pulled in before they are shared
    usual: Array  # (2,), beyond which a value is stray

    @property
    def varies(self) -> bool:
        return bool(self.scores[0] < self.scores[-1])

    def score(self, column: Array) -> Array:
        """The normal scores of a `column`, which stay at the edge beyond it. NaN stays NaN."""
        return np.where(np.isnan(column), np.nan, np.interp(column, self.values, self.scores))

    def standardised(self, column: Array) -> Array:
        """A `column`'s raw values, pulled in to the edges and standardised."""
        return np.asarray((np.clip(column, self.values[0], self.values[-1]) - self.mean) / self.sd)

    def is_stray(self, column: Array) -> Array:
        """Which values of a `column` are so far out that they are more likely codes than facts."""
        return np.asarray((column < self.usual[0]) | (column > self.usual[1]))


def rank_scale(knots: Array, below: Array, present: int, declared: Array) -> RankScale:
    """The scale of a column, from counts alone.

    Args:
        knots: Rising values.
        below: How many rows are below each.
        present: How many rows have a value.
        declared: Whether the plan bounds the column (low, high). No value within a bound is stray.
    """
    limits = [-_usual_limit(-knots[::-1], present - below[::-1], present)]
    limits.append(_usual_limit(knots, below, present))
    usual = np.where(declared, [-UNBOUNDED, UNBOUNDED], limits)
    first, last = np.searchsorted(knots, usual[0]), np.searchsorted(knots, usual[1], "right")
    bounds = np.concatenate([[0], below, [present]])[[first, last + 1]]
    knots, below, rows = knots[first:last], below[first:last] - bounds[0], int(np.diff(bounds)[0])
    values, scores, counts = _nodes(knots, below, rows)
    if len(values) < 2 or values[0] == values[-1]:
        only = np.resize(values if len(values) else knots, 1)
        fence = np.repeat(only, 2) if len(knots) else np.array([-UNBOUNDED, UNBOUNDED])
        return RankScale(knots, only, np.zeros(1), only[0], only[0], np.array(1.0), fence, usual)

    median = values[np.searchsorted(np.cumsum(counts), rows / 2)]
    mean = median + np.average(values - median, weights=counts)
    sd = max(np.sqrt(np.average((values - mean) ** 2, weights=counts)), 1e-150)
    scores = _without_chance_curvature((values - mean) / sd, scores, counts)
    fence = values[[0, -1]]
    if below[0]:
        fence[0] += _FENCE_MARGIN * (values[0] - median)
        edge, score = _edge(-values[::-1], -scores[::-1], -fence[0], rows)
        values, scores = np.append(-edge, values), np.append(-score, scores)
    if below[-1] < rows:
        fence[1] += _FENCE_MARGIN * (values[-1] - median)
        edge, score = _edge(values, scores, fence[1], rows)
        values, scores = np.append(values, edge), np.append(scores, score)
    return RankScale(knots, values, scores, median, mean, np.array(sd), fence, usual)


def _nodes(knots: Array, below: Array, rows: int) -> tuple[Array, Array, Array]:
    """Each bin that has rows: its middle or its inner end, that rank's score, and its count."""
    if not len(knots):
        return knots, knots, knots
    values = np.concatenate([knots[:1], (knots[:-1] + knots[1:]) / 2, knots[-1:]])
    ranks = np.concatenate([below[:1], (below[:-1] + below[1:]) / 2, below[-1:]])
    counts = np.diff(below, prepend=0, append=rows)
    kept = (counts > 0) & (ranks > 0) & (ranks < rows)
    return values[kept], ndtri(ranks[kept] / rows), counts[kept]


def _without_chance_curvature(standardised: Array, scores: Array, counts: Array) -> Array:
    """Standardised scores, shrunk towards a line by as much as sampling would bend them."""
    scores = scores - np.average(scores, weights=counts)
    line = standardised * np.average(standardised * scores, weights=counts)
    curvature = counts @ (scores - line) ** 2
    scores = line + (1 - _CHANCE_CURVATURE / max(curvature, _CHANCE_CURVATURE)) * (scores - line)
    return np.asarray(scores / max(np.sqrt(np.average(scores**2, weights=counts)), 1e-150))


def _edge(values: Array, scores: Array, fence: float, rows: int) -> tuple[float, float]:
    """The top of the scale and its score: a little past where the largest value is expected."""
    score = max(ndtri(1 - 0.5 / rows) + 0.5, scores[-1])
    inner = max(np.searchsorted(scores, scores[-1] - 0.5) - 1, 0)
    slope = (values[-1] - values[inner]) / max(scores[-1] - scores[inner], 1e-9)
    if values[-1] + slope * (score - scores[-1]) <= fence:
        return values[-1] + slope * (score - scores[-1]), score
    return fence, scores[-1] + (fence - values[-1]) / slope


def _usual_limit(knots: Array, below: Array, rows: int) -> float:
    """Above what a value is stray. A far-off tie at the top is judged by the other rows alone."""
    if len(knots) > 2 and below[-1] == rows and below[-2] > rows / 2 and abs(knots[-2]) > 1e-300:
        limit = _tail_limit(knots[:-2], below[:-2], below[-2])
        if limit < knots[-2]:
            return limit
    return _tail_limit(knots, below, rows)


def _tail_limit(knots: Array, below: Array, rows: int) -> float:
    """The quantiles are continued as they grow, so that a skewed tail is never taken for stray."""
    sound = (below > 0) & (below <= _SOUND_QUANTILE * rows)
    if len(np.unique(below[sound])) < 5 or (top := ndtri(below[sound][-1] / rows)) < 1:
        return UNBOUNDED
    scores = ndtri(below[sound] / rows)
    median, halfway, outer = np.interp([0, top / 2, top], scores, knots[sound])
    growth = np.clip((outer - halfway) / max(halfway - median, 1e-300), 1, 10)
    steps = np.arange(1, 1 + math.ceil((_STRAY_SCORE - top) / (top / 2)))
    margin = (outer - halfway) * np.sum(growth**steps) + _STRAY_MARGIN * (outer - median)
    return float(outer + margin) if margin > 1e-12 * abs(outer) else UNBOUNDED
