"""The linear model's posterior, in natural parameters, and its predictions for held-out rows.

A site's weights are β = a·μ + δ: its group's, and a departure of its own. What its rows say of β is
a `Quadratic`. With δ integrated out, that becomes a quadratic in μ, which adds up over sites.
Groups borrow from one another in the same way, one level up.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from causalrff.common.kernels.evidence import inverse_and_log_det
from causalrff.common.records import Array


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The loss ½βᵀHβ − hᵀβ + ½c, with H the `precision`, h the `shift` and c the `squares`."""

    precision: Array
    shift: Array
    squares: float = 0.0

    @classmethod
    def prior(cls, variances: Array) -> Self:
        """That of independent weights with mean zero and these `variances`."""
        return cls(np.diag(1 / variances), np.zeros(len(variances)))

    def __add__(self, other: "Quadratic") -> "Quadratic":
        sums = self.precision + other.precision, self.shift + other.shift
        return Quadratic(*sums, self.squares + other.squares)

    def __sub__(self, other: "Quadratic") -> "Quadratic":
        differences = self.precision - other.precision, self.shift - other.shift
        return Quadratic(*differences, self.squares - other.squares)

    def __mul__(self, factor: float) -> "Quadratic":
        return Quadratic(factor * self.precision, factor * self.shift, factor * self.squares)

    def take(self, at: Array) -> "Quadratic":
        """The loss in the weights `at` these indices, the others being zero."""
        return Quadratic(self.precision[_square(at)], self.shift[at], self.squares)

    def placed(self, at: Array, size: int) -> "Quadratic":
        """The same loss, when its weights stand `at` these indices among `size` weights."""
        precision, shift = np.zeros((size, size)), np.zeros(size)
        precision[_square(at)], shift[at] = self.precision, self.shift
        return Quadratic(precision, shift, self.squares)

    def marginal(self, first: int) -> "Quadratic":
        """The loss in the later weights, with so many `first` ones at their best."""
        return Quadratic(self.precision[first:, first:], self.shift[first:]) - _explained(
            _root(self.precision[:first, :first]),
            self.precision[:first, first:],
            self.shift[:first],
        )

    def in_units(self, loading: Array) -> "Quadratic":
        """The loss in μ, if the weights are `loading`·μ."""
        precision = self.precision * loading
        precision *= loading[:, None]
        return Quadratic(precision, self.shift * loading, self.squares)

    def minimum(self) -> Array:
        """The weights with the least loss."""
        return np.asarray(cho_solve((_root(self.precision), True), self.shift, check_finite=False))

    def posterior(self) -> "Posterior":
        """The normal distribution that has this for its minus log density."""
        covariance, _ = inverse_and_log_det(self.precision)
        return Posterior(covariance @ self.shift, covariance)


@dataclass(frozen=True, eq=False)
class Posterior:
    mean: Array
    covariance: Array

    def loosened(self, loading: Array, own_variance: Array) -> "Posterior":
        """The distribution of `loading`·μ + δ, for independent δ with the `own_variance`."""
        covariance = self.covariance * np.outer(loading, loading) + np.diag(own_variance)
        return Posterior(loading * self.mean, covariance)

    def placed(self, at: Array, variances: Array) -> "Posterior":
        """With its weights `at` these indices, among others that have the prior `variances`."""
        mean, covariance = np.zeros(len(variances)), np.diag(variances)
        mean[at], covariance[_square(at)] = self.mean, self.covariance
        return Posterior(mean, covariance)

    def quadratic(self) -> Quadratic:
        """Its minus log density."""
        precision, _ = inverse_and_log_det(self.covariance)
        return Quadratic(precision, precision @ self.mean)

    def draws(self, count: int) -> Array:
        """(1 + `count`, weights) in float32: the mean, and then draws about it."""
        # The same normals serve every model, so that no seed moves an interval.
        normals = np.random.default_rng(0).standard_normal((len(self.mean), count))
        normals /= np.sqrt(np.mean(normals**2, axis=1, keepdims=True))
        return np.vstack([self.mean, self.mean + (_root(self.covariance) @ normals).T], dtype="f4")


class Departures:
    """A `loss` in β = m + δ, where δ is normal with these `variances`, some of them zero."""

    def __init__(self, loss: Quadratic, variances: Array) -> None:
        self._loss = loss
        self._free = np.flatnonzero(variances)
        self._sd = np.sqrt(variances[self._free])
        inner = loss.take(self._free).in_units(self._sd).precision
        inner.flat[:: len(inner) + 1] += 1
        self._root = _root(inner)

    def integrated(self, at: Array, loading: Array) -> Quadratic:
        """The loss in μ with δ integrated out, if m is `loading`·μ `at` these indices, else 0."""
        loss, free = self._loss, self._free
        coupling = self._sd[:, None] * loss.precision[free].take(at, axis=1)
        explained = _explained(self._root, coupling, self._sd * loss.shift[free])
        return (loss.take(at) - explained).in_units(loading)

    def weights(self, centre: Array) -> Array:
        """The best β when m is the `centre`."""
        pull = self._sd * (self._loss.shift - self._loss.precision @ centre)[self._free]
        found = centre.copy()
        found[self._free] += self._sd * cho_solve((self._root, True), pull, check_finite=False)
        return found


class RowDepartures:
    """As `Departures` with these `variances`, for the loss ½‖`responses` − `design`·β‖².

    It works with a matrix of rows by rows, so it suits a site with fewer rows than weights.
    """

    def __init__(self, design: Array, responses: Array, variances: Array) -> None:
        self._design, self._responses, self._variances = design, responses, variances
        scaled = design * np.sqrt(variances)
        self._root = _root(scaled @ scaled.T + np.eye(len(design)))

    def integrated(self, at: Array, loading: Array) -> Quadratic:
        """The loss in μ with δ integrated out, if m is `loading`·μ `at` these indices, else 0."""
        return _explained(self._root, self._design[:, at] * loading, self._responses)

    def weights(self, centre: Array) -> Array:
        """The best β when m is the `centre`."""
        left = self._responses - self._design @ centre
        solved = cho_solve((self._root, True), left, check_finite=False)
        return np.asarray(centre + self._variances * (solved @ self._design))


def held_out_shifts(
    design: Array, weights: Array, residuals: Array, covariance: Array, starts: Array | None
) -> Array:
    """(rows, columns): how the posterior mean moves when each row, or its cluster, is left out.

    It is exact for a quadratic loss, and so one Newton step for any other.

    Args:
        design: (rows, columns).
        weights: (rows,): each row's curvature, which is zero if the model did not learn from it.
        residuals: (rows,): each one's response less its prediction at the posterior mean.
        covariance: The posterior's.
        starts: Where each cluster's rows begin, or None if rows are independent.
    """
    gains, pulls = (covariance.astype(design.dtype) @ design.T).T, weights * residuals
    if starts is None:
        leverage = weights * np.einsum("ij,ij->i", gains, design)
        gains *= (-pulls / np.maximum(1 - leverage, 1e-3))[:, None].astype(design.dtype)
        return np.asarray(gains)
    sizes, shifts = np.diff(starts, append=len(design)), np.empty_like(gains)
    for size in np.unique(sizes):
        at = starts[sizes == size, None] + np.arange(size)  # (clusters, size)
        own, weighted = gains[at].astype(np.float64), design[at] * weights[at][:, :, None]
        own = own.swapaxes(1, 2)
        # The same solution by Woodbury's identity, through whichever matrix is smaller.
        if size <= design.shape[1]:
            moved = own @ np.linalg.solve(np.eye(size) - weighted @ own, pulls[at][:, :, None])
        else:
            moved = np.linalg.solve(
                np.eye(design.shape[1]) - own @ weighted, own @ pulls[at][:, :, None]
            )
        shifts[at] = -moved.swapaxes(1, 2)
    return np.asarray(shifts)


def _explained(root: Array, columns: Array, responses: Array) -> Quadratic:
    """½‖`root`⁻¹(`responses` − `columns`·β)‖², for a lower triangular root."""
    both = np.column_stack([columns, responses])
    solved = solve_triangular(root, both, lower=True, check_finite=False)
    products = solved.T @ solved
    return Quadratic(products[:-1, :-1], products[-1, :-1], products[-1, -1])


def _square(at: Array) -> tuple[Any, ...]:
    """The rows and columns `at` some indices. Slices are ten times as quick, where they serve."""
    if np.array_equal(at, np.arange(len(at))):
        return np.s_[: len(at), : len(at)]
    return np.ix_(at, at)


def _root(matrix: Array) -> Array:
    return np.asarray(cholesky(matrix, lower=True, check_finite=False))
