"""What a patient's proxies say of z: a normal distribution, with mean m and covariance V."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.records import (
    Array,
    Record,
    expect,
    expect_shape,
    expect_whole,
)
from causalrff.common.study.limits import MAX_LATENT_DIM


@dataclass(frozen=True, eq=False)
class Belief:
    """About z in some rows, before their arm or outcome is seen."""

    mean: Array  # (rows, k)
    covariance: Array  # (rows, k, k)
    direct: Array  # (rows, direct columns), centred

    @property
    def nbytes(self) -> int:
        return self.mean.nbytes + self.covariance.nbytes + self.direct.nbytes


def further_information(spread: Array, across: Array, variances: Array, rows: int) -> Array:
    """(k, k): what some further proxies add to the precision of z.

    Args:
        spread: (k, k): the covariance of m.
        across: (k, proxies): that of m with each of them.
        variances: (proxies,): their own.
        rows: How many all of these come from.
    """
    inverse = np.linalg.inv(spread + 1e-3 * np.eye(len(spread)))
    loadings, varies = inverse @ across, variances > 1e-9
    noise = np.maximum(variances - np.sum(loadings**2, axis=0), 0.1 * variances)
    # Each loading's square is too large by its sampling variance.
    chance = np.sum((variances - np.sum(loadings * across, axis=0))[varies] / noise[varies]) / rows
    scaled = loadings[:, varies] / np.sqrt(noise[varies])
    values, axes = np.linalg.eigh(scaled @ scaled.T - chance * inverse)
    return np.asarray(axes * np.maximum(values, 0) @ axes.T)


def present(values: Array, gaps: Array) -> Array:
    """(rows, gaps): which rows of `values` have a 0 in each column of `gaps`, where −1 is none."""
    return np.asarray((values[:, gaps] == 0) | (gaps < 0))


@dataclass(frozen=True, eq=False)
class Measurement(Record):
    """One for the whole study. It reads rows of `Inputs.values`."""

    columns: Array  # those that it reads
    column_gaps: Array  # (columns,): the one that marks each as missing, or −1
    means: Array  # (columns,)
    weights: Array  # (columns, proxies): each one's score, less what the other covariates predict
    proxies: Array  # (proxies,): their covariates
    gaps: Array  # (proxies,): the column that marks each as missing, or −1
    loadings: Array  # (proxies, k)
    noise: Array  # (proxies,)
    direct: Array  # which of `columns` stand beside z in the regressions, the most needed first

    @property
    def dimension(self) -> int:
        """k"""
        return int(self.loadings.shape[1])

    @property
    def reliability(self) -> Array:
        """(k,): the share of each z's variance that a full set of proxies explains."""
        information = np.sum(self.loadings**2 / self.noise[:, None], axis=0)
        return np.asarray(information / (1 + information))

    def belief(self, values: Array, direct: int) -> Belief:
        """For rows with these `values`, with so many of the `direct` columns."""
        centred, seen, k = self._centred(values), present(values, self.gaps), self.dimension
        scaled = self.loadings / self.noise[:, None]
        each = (scaled[:, :, None] * self.loadings[:, None, :]).reshape(len(scaled), -1)
        covariance = np.linalg.inv(np.eye(k) + (seen @ each).reshape(-1, k, k))
        mean = np.einsum("ijk,ik->ij", covariance, (centred @ self.weights * seen) @ scaled)
        return Belief(mean, covariance, centred[:, self.direct[:direct]])

    def influence(self, values: Array, means: Array, pairs: Array) -> Array:
        """(rows, triangle of k): how far each row moves the estimate of V, with the scores fixed.

        With M the variance of m, and N that of its errors, V = M(M − N)⁻¹M − M.

        Args:
            values: Those of the rows.
            means: (columns,): their site's.
            pairs: (proxies, proxies): how many rows of the study have both.
        """
        seen = present(values, self.gaps)
        scores = self._centred(values, means) @ self.weights * seen
        scaled, explained = self.loadings / self.noise[:, None], self.reliability
        model = self.loadings @ self.loadings.T + np.diag(self.noise)
        to_mean = scaled * (1 - explained)
        unique = np.diag(1 / self.noise) - to_mean @ scaled.T
        unique -= (scaled * ((1 - explained) ** 2 / explained)) @ scaled.T
        to_noise = np.linalg.pinv(unique**2, 1e-6, hermitian=True)
        found = []
        for a, b in zip(*np.tril_indices(self.dimension), strict=True):
            first, second = explained[a], explained[b]
            by_noise = to_noise @ (to_mean[:, a] * to_mean[:, b]) / (first * second)
            by_mean = 1 / first + 1 / second - 1 / (first * second) - 1
            slopes = (unique * by_noise) @ unique + by_mean * np.outer(to_mean[:, a], to_mean[:, b])
            slopes /= np.maximum(pairs, 1)
            expected = np.sum(seen @ (slopes * model) * seen, axis=1)
            found.append(np.sum(scores @ slopes * scores, axis=1) - expected)
        return np.column_stack(found)

    def check(self, width: int, covariates: int) -> None:
        """Raise `MalformedError` unless it fits a `width` of values, and so many `covariates`."""
        expect_whole("columns", self.columns, 0, width - 1, range(width + 1))
        expect_whole("proxies", self.proxies, 0, covariates - 1, range(3, covariates + 1))
        columns, proxies = len(self.columns), len(self.proxies)
        expect_whole("column_gaps", self.column_gaps, -1, width - 1, columns)
        expect_whole("gaps", self.gaps, -1, width - 1, proxies)
        expect_whole("direct", self.direct, 0, columns - 1, range(columns + 1))
        expect_shape("means", self.means, columns)
        expect_shape("weights", self.weights, columns, proxies)
        expect_shape("loadings", self.loadings, proxies, range(1, MAX_LATENT_DIM + 1))
        expect_shape("noise", self.noise, proxies)
        expect(
            np.all(self.noise > 1e-3) and np.all(self.reliability > 0), "a scale is out of range"
        )

    def _centred(self, values: Array, means: Array | None = None) -> Array:
        centred = values[:, self.columns] - (self.means if means is None else means)
        return np.asarray(centred * present(values, self.column_gaps))
