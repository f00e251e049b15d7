"""Stationary kernels, their spectra, and the random Fourier features that approximate them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from causalrff.common.records import Array

Pullback = Callable[[Array], Array]
"""Takes a symmetric (rows, rows) G to the gradient of ⟨G, K⟩ in each input's log relevance."""


class Kernel(Protocol):
    def gram(self, points: Array) -> tuple[Array, Pullback]:
        """The (rows, rows) matrix K of the kernel's values at (rows, inputs) `points`."""

    def frequencies(self, random: np.random.Generator, inputs: int, count: int) -> Array:
        """(`inputs`, `count`) draws from the spectral distribution, made by `random`."""


@dataclass(frozen=True)
class Gaussian:
    """k = exp(−r²/2), with r the Euclidean distance."""

    def gram(self, points: Array) -> tuple[Array, Pullback]:
        values = np.exp(-0.5 * _squared_distances(points))
        return values, lambda outer: -0.5 * _radial_pullback(points, outer * values)

    def frequencies(self, random: np.random.Generator, inputs: int, count: int) -> Array:
        return random.standard_normal((inputs, count))


@dataclass(frozen=True)
class Matern:
    """With s = √(2ν)·r: k = (1 + s)·exp(−s) at ν = 3/2, and (1 + s + s²/3)·exp(−s) at ν = 5/2."""

    freedom: int  # 2ν: 3 or 5

    def gram(self, points: Array) -> tuple[Array, Pullback]:
        s = np.sqrt(self.freedom * _squared_distances(points))
        decay = np.exp(-s)
        values = (1 + s) * decay
        if self.freedom == 3:
            slope = -1.5 * decay
        else:
            slope = -5 / 6 * values
            values = values + s**2 / 3 * decay
        return values, lambda outer: _radial_pullback(points, outer * slope)

    def frequencies(self, random: np.random.Generator, inputs: int, count: int) -> Array:
        normal = random.standard_normal((inputs, count))
        return normal / np.sqrt(random.chisquare(self.freedom, count) / self.freedom)


@dataclass(frozen=True)
class Laplacian:
    """k = exp(−‖t − t′‖₁)."""

    def gram(self, points: Array) -> tuple[Array, Pullback]:
        def distances(column: Array) -> Array:
            return np.abs(np.subtract.outer(column, column))

        values = np.exp(-sum(map(distances, points.T), np.zeros((len(points),) * 2)))

        def pullback(outer: Array) -> Array:
            weighted = outer * values
            return -np.array([np.vdot(weighted, distances(column)) for column in points.T])

        return values, pullback

    def frequencies(self, random: np.random.Generator, inputs: int, count: int) -> Array:
        return random.standard_cauchy((inputs, count))


KERNELS: dict[str, Kernel] = {
    "gaussian": Gaussian(),
    "matern32": Matern(3),
    "matern52": Matern(5),
    "laplacian": Laplacian(),
}


def fourier_features(points: Array, frequencies: Array) -> Array:
    """(rows, 2B): the cosines and then the sines of the phases `points` @ `frequencies`.

    Divided by √B they are random Fourier features, whose inner product approximates the kernel.
    Callers fold that factor into their weights.
    """
    phases = points @ frequencies
    count = phases.shape[-1]
    features = np.empty((*phases.shape[:-1], 2 * count), phases.dtype)
    np.cos(phases, out=features[..., :count])
    np.sin(phases, out=features[..., count:])
    return features


def _squared_distances(points: Array) -> Array:
    lengths = np.einsum("ij,ij->i", points, points)
    squared: Array = points @ (-2 * points.T)
    squared += lengths
    squared += lengths[:, None]
    np.maximum(squared, 0, out=squared)
    return squared


def _radial_pullback(points: Array, slopes: Array) -> Array:
    """The gradient of ⟨slopes, r²⟩ in the log relevances, without a rows × rows × inputs array."""
    gradient: Array = slopes.sum(axis=0) @ points**2 - np.sum(points * (slopes @ points), axis=0)
    return 4 * gradient
