"""From a tuned kernel to a model's features: nearly independent columns, the weightiest first."""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from causalrff.common.records import Array, Record

# A site's level is standardised, so a variance of 1 leaves the shared level free.
_LEAST_LEVEL_VARIANCE = 1.0
# Enough for 200 continuous covariates with gaps. A fit's cost grows with the cube of its features,
# and only the baseline needs every column in order to remove confounding.
_MOST_EFFECT_FEATURES = 700
_BY_FEATURE = "rotation", "offset", "part", "block"


class Block(IntEnum):
    """Within a part, the features whose prior variance is learned together."""

    INTERCEPT = 0
    LINEAR = 1  # and the learned directions
    FOURIER = 2


@dataclass(frozen=True, eq=False)
class Standardiser(Record):
    """From `Inputs.values` to a kernel's linear columns, of which its inputs are the first."""

    columns: Array  # (linear,): which values they are
    owner: Array  # (linear,): the kernel's input that each comes from
    centre: Array  # (linear,)
    scale: Array  # (), which gives the inputs a total variance of one

    @property
    def inputs(self) -> int:
        return int(self.owner.max(initial=-1)) + 1

    def __call__(self, values: Array) -> Array:
        """(rows, linear) from (rows, columns) `values`."""
        return np.asarray((values[:, self.columns] - self.centre) / self.scale)


@dataclass(frozen=True, eq=False)
class Features(Record):
    """Columns whose weights have the prior N(0, I). The first is the baseline's intercept."""

    frequencies: Array  # (inputs, B)
    rotation: Array  # (linear + 2B, features)
    offset: Array  # (features,); an intercept has only this
    part: Array  # (features,): 0 for the baseline, or the arm whose effect it is part of
    block: Array  # (features,): a `Block`
    own_level: Array  # (): the variance of a site's own weight on the first feature
    slope_variance: Array  # (parts,): the prior variance of an input's slope, linear or smooth
    left_out: Array  # (parts,): the kernel's variance in the directions that were left out

    @property
    def size(self) -> int:
        return len(self.offset)

    def common(self, size: int) -> "Features":
        """Only so many leading features, and no site's own level: a model that sites have alike."""
        # One arm cannot show that a rare input changes the effect, so it moves only the baseline.
        slopes = self.slope_variance * np.where(np.arange(len(self.slope_variance)), 1e-6, 1)
        return replace(self.leading(size), own_level=np.array(0.0), slope_variance=slopes)

    def __call__(self, linear: Array) -> Array:
        """(rows, features) in float32, from a `Standardiser`'s `linear` columns."""
        (inputs, count), (rows, width) = self.frequencies.shape, linear.shape
        even, odd = (np.empty((size + count, rows), np.float32) for size in (1, width))
        even[0], odd[:width] = 1, linear.T
        phases = np.matmul(self.frequencies.T, odd[:inputs], out=even[1:])
        np.sin(phases, out=odd[width:])
        np.cos(phases, out=phases)
        features = np.empty((self.size, rows), np.float32)
        *halves, (mixed, rest) = self._halves
        for (places, rotation), waves in zip(halves, (even, odd), strict=True):
            features[places] = rotation @ waves
        features[mixed] += rest @ even
        return features.T

    def leading(self, count: int) -> "Features":
        """Only the first `count` features."""
        own = {name: getattr(self, name)[..., :count] for name in _BY_FEATURE}
        return replace(self, **own)

    @cached_property
    def _halves(self) -> list[tuple[Array, Array]]:
        """The places and weights of the even features, of the odd, and of those ones' even parts.

        A feature has a constant and cosines, or else lines and sines. That halves the arithmetic.
        Only a private study's have both.
        """
        count = self.frequencies.shape[1]
        lines, cosines, sines = np.split(self.rotation, len(self.rotation) - count * np.r_[2, 1])
        even, odd = np.vstack([self.offset, cosines]).T, np.vstack([lines, sines]).T
        is_odd = odd.any(axis=1)
        halves = (~is_odd, even), (is_odd, odd), (is_odd & even.any(axis=1), even)
        return [(np.flatnonzero(at), half[at]) for at, half in halves]


@dataclass(frozen=True)
class PartKernel:
    """The prior of a baseline or an effect: a constant, a line, and a smooth function.

    Attributes:
        variances: Those of the three.
        learned: The prior standard deviation of the Fourier features at each learned frequency.
        information: What all the study's rows know of a feature with a variance of one.
        least_relevance: For an input's slope.
    """

    variances: Array
    learned: Array
    information: float
    least_relevance: float = 0.0


def principal_features(
    parts: list[PartKernel],
    standardiser: Standardiser,
    covariance: Array,
    relevance: Array,
    drawn: Array,
    learned: Array,
    most: int,
    least: float,
) -> Features:
    """The principal directions of each part's prior, as if the inputs were normal.

    Args:
        parts: The baseline's prior, and then each effect's.
        standardiser: Makes the linear columns.
        covariance: (linear, linear): theirs.
        relevance: (inputs,), by which each input is multiplied.
        drawn: (inputs, B): frequencies from the kernel's spectrum.
        learned: (inputs, L): further frequencies.
        most: How many directions a part may keep.
        least: The share of a direction's prior precision that all the rows must bring.
    """
    frequencies = np.hstack([relevance[:, None] * drawn, learned])
    mean, raw_covariance = _normal_moments(covariance, frequencies)
    count, linear = drawn.shape[1], len(covariance)
    cosine = np.repeat([False, True, False], [linear, *[frequencies.shape[1]] * 2])
    random = np.concatenate([np.zeros(linear), *[np.arange(frequencies.shape[1]) < count] * 2])
    # Equal variances have no one set of directions, and machines would then choose differently.
    tie_break = 1 + 1e-3 * np.linspace(0, 1, len(mean))
    rotations, offsets, labels, weights, left_out = [], [], [], [], []
    for index, part in enumerate(parts):
        constant, slope, smooth = np.sqrt(part.variances)
        each = np.append(np.full(count, smooth / np.sqrt(count)), part.learned)
        slopes = slope * np.maximum(relevance, part.least_relevance)[standardiser.owner]
        scale = np.concatenate([slopes, each, each]) * tie_break
        variances, axes = _principal_axes(raw_covariance * np.outer(scale, scale), cosine)
        room = min(most, _MOST_EFFECT_FEATURES) if index else most
        kept = min(room, int(np.sum(variances * part.information > least)))
        rotation = scale[:, None] * axes[:, :kept]
        level = np.sqrt(max(constant**2, _LEAST_LEVEL_VARIANCE)) if index == 0 else constant
        rotations += [np.zeros((len(scale), 1)), rotation]
        offsets += [np.array([level]), -mean @ rotation]
        blocks = np.where(random @ axes[:, :kept] ** 2 > 0.5, Block.FOURIER, Block.LINEAR)
        labels += [(index, block) for block in [Block.INTERCEPT, *blocks]]
        weights += [np.array([np.inf]), variances[:kept] * part.information]
        left_out.append(np.maximum(variances[kept:], 0).sum())
    order = np.argsort(-np.concatenate(weights), kind="stable")
    part_of, block_of = np.array(labels, np.int64)[order].T
    offset = np.concatenate(offsets)[order]
    return Features(
        frequencies=frequencies.astype(np.float32),
        rotation=np.hstack(rotations)[:, order].astype(np.float32),
        offset=offset.astype(np.float32),
        part=part_of,
        block=block_of,
        own_level=np.array(parts[0].variances[0] / offset[0] ** 2),
        slope_variance=np.array([part.variances[1:].sum() for part in parts])
        / standardiser.scale**2,
        left_out=np.array(left_out),
    )


def _normal_moments(covariance: Array, frequencies: Array) -> tuple[Array, Array]:
    """The mean and covariance of the linear columns, cosines and sines, for normal inputs."""
    inputs, count = frequencies.shape
    with_phases = covariance[:, :inputs] @ frequencies
    phases = frequencies.T @ with_phases[:inputs]
    variance = np.diag(phases)
    damping, halves = np.exp(-variance / 2), np.add.outer(variance, variance) / 2
    apart, together = np.exp(phases - halves), np.exp(-phases - halves)
    cosines, sines = (apart + together) / 2 - np.outer(damping, damping), (apart - together) / 2
    cross, none = with_phases * damping, np.zeros((len(covariance), count))
    zeros = np.zeros((count, count))
    table = [[covariance, none, cross], [none.T, cosines, zeros], [cross.T, zeros, sines]]
    return np.concatenate([np.zeros(len(covariance)), damping, np.zeros(count)]), np.block(table)


def _principal_axes(covariance: Array, even: Array) -> tuple[Array, Array]:
    """Falling variances and their axes. The `even` columns are uncorrelated with the rest."""
    variances, axes = np.empty(len(even)), np.zeros(covariance.shape)
    for half in (even, ~even):
        variances[half], axes[np.ix_(half, half)] = np.linalg.eigh(covariance[np.ix_(half, half)])
    # Every site derives these for itself, and an axis's sign must not depend on its LAPACK.
    axes *= np.where(np.cos(np.arange(len(even))) @ axes < 0, -1, 1)
    order = np.argsort(-variances, kind="stable")
    return variances[order], axes[:, order]
