"""One nuisance model at one site: its columns for each chunk, and the loss that they give."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from causalrff.common.kernels.terms import Terms
from causalrff.common.models.design import Design
from causalrff.common.models.likelihoods import Linearised
from causalrff.common.models.linear import Quadratic
from causalrff.common.models.search import Residuals
from causalrff.common.queries.cells import small_here
from causalrff.common.queries.kernels import TunedKernels
from causalrff.common.queries.lending import Prepared, exposure_of, prepared, worth_of_a_row
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array

Path = Callable[[int], Array]
"""Gives a chunk's (rows, steps) predictions along the Newton steps so far."""

# Sums in float32 are off by about a ten-millionth. This much more on a diagonal keeps it positive.
_JITTER = 1e-6
_SEARCH_CHUNKS = 8  # a term too faint to show in 16,000 rows of any site confounds little


class SiteModel:
    """The model at an `index` of the `kernels`, on a site's `rows`.

    Args:
        rows: The site's.
        kernels: The run's.
        index: Which nuisance model it is.
        own: (inputs,): 1 for each input that the features leave out.
        targets: (rows,), with NaN for a row that it does not learn from.
        chunks: How many chunks it lends from, or None for a model that stays at home and uses all.
    """

    def __init__(
        self,
        rows: Rows,
        kernels: TunedKernels,
        index: int,
        own: Array,
        targets: Array,
        chunks: int | None,
    ) -> None:
        self.rows, self.targets, self.chunks = rows, targets, chunks
        self.likelihood = kernels.basis.likelihood(kernels.models(rows.study)[index])
        self.noise = kernels.noise(index) if self.likelihood.is_quadratic else 1.0
        self._layout = kernels.layout
        self._exposure = exposure_of(rows, kernels.layout, kernels.models(rows.study)[index])
        self._plain = kernels.design(rows.study, index, own, Terms.of([]))
        self.worth = worth_of_a_row(rows, self._layout, targets)
        self._key = kernels.digest, index, self._plain.own.tobytes()
        self._smooth_products: Array | None = None
        self._levels = self._lent_levels() if chunks and len(self._plain.own) else None

    def _lent_levels(self) -> Array:
        """(arms, own columns): the arm's mean where a column singles out a few, and else NaN.

        Such a column would take those few out of the sums that are lent, and the difference from a
        sum over everybody would then be theirs.
        """
        own, chunk = self._plain.own, self.chunk(0)
        arms = np.equal.outer(range(len(self.rows.arms)), chunk.arm)
        means = arms @ chunk.values[:, own] / np.maximum(arms.sum(axis=1, keepdims=True), 1)
        levels = np.where(small_here(self.rows, self._layout)[:, own], means, np.nan)
        return np.tile(levels, self._plain.part_count)

    def design(self, terms: Terms) -> Design:
        """The model's design with these `terms`."""
        return replace(self._plain, terms=terms)

    def chunk(self, index: int) -> Prepared:
        """The chunk with this `index`."""
        return prepared(self.rows, self._layout, index)

    def no_path(self, index: int) -> Array:
        """The `Path` before any step, for the chunk with this `index`."""
        return np.zeros((len(self.chunk(index).at), 0))

    def columns(self, design: Design, index: int) -> tuple[Array, Array]:
        """A `design`'s features and its other columns, times their contrasts, for chunk `index`."""
        chunk, size = self.chunk(index), design.features.size
        contrasts = design.contrasts(chunk.arm)

        def features() -> Array:
            found = design.smooth_columns(chunk.values)
            if design.part_count > 1:
                found *= contrasts @ np.equal.outer(
                    range(design.part_count + 1), design.slot[:size]
                )
            return found

        other = design.other_columns(chunk.covariates, chunk.values)
        if self._levels is not None:
            levels = self._levels[chunk.arm.astype(int)]
            np.copyto(other[:, len(design.terms) :], levels, where=~np.isnan(levels))
        other = other * contrasts[:, design.slot[size:]]
        return self.rows.cached((self._key, index), features), other

    def predictions(self, design: Design, weights: Array, index: int) -> Array:
        """(rows,): those of a `design` with these `weights`, for chunk `index` in its own arms."""
        smooth, other = self.columns(design, index)
        first, rest = np.split(weights.astype(np.float32), [design.features.size])
        return np.asarray(smooth @ first + other @ rest, np.float64)

    def linearised(self, path: Path, index: int) -> Linearised:
        """Chunk `index`'s loss for unit noise, about the end of a `path`."""
        steps = self.no_path(index) if self.likelihood.is_quadratic else path(index)
        at = self.chunk(index).at
        if self._exposure:
            found = self._exposure.linearise(steps, self.targets[at], at)
        else:
            found = self.likelihood.linearise(steps, self.targets[at])
        used = ~np.isnan(found.responses)
        return Linearised(found.weights * used * self.worth, np.where(used, found.responses, 0))

    def sample(self, design: Design, weights: Array, path: Path) -> Residuals:
        """What a `design`'s `weights` leave of some rows, after a `path` of steps."""
        pieces = []
        for index in range(min(self.rows.chunks, _SEARCH_CHUNKS)):
            chunk, found = self.chunk(index), self.linearised(path, index)
            residuals = found.responses - self.predictions(design, weights, index)
            pieces.append((chunk.covariates, chunk.values, chunk.arm, found.weights, residuals))
        return Residuals(*map(np.concatenate, zip(*pieces, strict=True)))

    def unsettled(self, path: Path, chunks: int | None) -> float:
        """How far one more step after a `path` would move the loss of the first `chunks`."""

        def work(index: int) -> tuple[Array]:
            used = ~np.isnan(self.targets[self.chunk(index).at])
            return (np.sum(self.likelihood.unsettled(path(index))[used]),)

        return 0.0 if self.likelihood.is_quadratic else float(self.rows.total(work, chunks)[0])

    def loss(self, design: Design, path: Path) -> Quadratic:
        """The loss in a `design`'s weights, under the tuned noise, about the end of a `path`."""
        known = self._smooth_products

        def work(index: int) -> tuple[Array, ...]:
            smooth, other = self.columns(design, index)
            linearised = self.linearised(path, index)
            other = np.column_stack([other, linearised.responses.astype(np.float32)])
            if np.any(linearised.weights != 1):
                root = np.sqrt(linearised.weights).astype(np.float32)[:, None]
                smooth, other = smooth * root, other * root
            products = other.T @ smooth, other.T @ other
            return products if known is not None else (*products, smooth.T @ smooth)

        cross, corner, *fresh = self.rows.total(work, self.chunks)
        smooth = fresh[0] if known is None else known
        if self.likelihood.is_quadratic:
            self._smooth_products = smooth
        products = np.block([[smooth, cross.T], [cross, corner]]) / self.noise
        products.flat[:: len(products) + 1] *= 1 + _JITTER
        squares = products[-1, -1] if self.likelihood.is_quadratic else 0.0
        return Quadratic(products[:-1, :-1], products[-1, :-1], squares)
