"""One nuisance model at one site: its columns for each chunk, and the loss that they give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.kernels.terms import Terms
from causalrff.common.models.design import Design
from causalrff.common.models.likelihoods import Linearised
from causalrff.common.models.linear import Departures, Quadratic, RowDepartures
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


@dataclass(frozen=True)
class Curvature:
    """That of a loss in a model's features. It changes little once Newton's steps are short."""

    weights: dict[int, Array]  # for each chunk, its rows'
    products: Array  # (features, features) under those weights, unless the rows are fewer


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

    def design(self, terms: Terms, leading: int | None = None) -> Design:
        """The model's design with these `terms`, and all its features or only the `leading`."""
        features = self._plain.features
        return replace(
            self._plain, terms=terms, features=features.leading(leading) if leading else features
        )

    def chunk(self, index: int) -> Prepared:
        """The chunk with this `index`."""
        return prepared(self.rows, self._layout, index)

    def path(self, index: int, predictions: Sequence[Array] = ()) -> Array:
        """The `Path` of the chunk with this `index`, from its `predictions` after any steps."""
        return np.array(predictions).T if predictions else np.zeros((self.rows.size(index), 0))

    def columns(self, design: Design, index: int) -> tuple[Array, Array]:
        """A `design`'s features and its other columns, times their contrasts, for chunk `index`."""
        chunk, size = self.chunk(index), design.features.size

        def features() -> Array:
            plain = self._plain
            found = plain.smooth_columns(chunk.values)
            if plain.part_count > 1:
                found *= plain.factors(chunk.arm, slice(plain.features.size))
            return found

        smooth = self.rows.cached((self._key, index), features)[:, :size]
        if size == len(design.part):
            return smooth, smooth[:, :0]
        other = design.other_columns(chunk.covariates, chunk.values)
        if self._levels is not None:
            levels = self._levels[chunk.arm.astype(int)]
            np.copyto(other[:, len(design.terms) :], levels, where=~np.isnan(levels))
        other *= design.factors(chunk.arm, slice(size, None))
        return smooth, other

    def predictions(self, design: Design, weights: Array, index: int) -> Array:
        """(rows,): those of a `design` with these `weights`, for chunk `index` in its own arms."""
        smooth, other = self.columns(design, index)
        weights, size = weights.astype(np.float32), design.features.size
        return np.asarray(smooth @ weights[:size] + other @ weights[size:], np.float64)

    def linearised(self, path: Path, index: int) -> Linearised:
        """Chunk `index`'s loss for unit noise, about the end of a `path`."""
        steps = self.path(index) if self.likelihood.is_quadratic else path(index)
        at = self.chunk(index).at
        if self._exposure:
            found = self._exposure.linearise(steps, self.targets[at], at)
        else:
            found = self.likelihood.linearise(steps, self.targets[at])
        used = ~np.isnan(found.responses)
        responses = np.where(used, found.responses, 0)
        return Linearised(found.weights * used * self.worth, responses, found.about)

    def sample(self, design: Design, weights: Array, path: Path) -> Residuals:
        """What a `design`'s `weights` leave of some rows, after a `path` of steps."""
        pieces = []
        for index in range(min(self.rows.chunks, _SEARCH_CHUNKS)):
            chunk, found = self.chunk(index), self.linearised(path, index)
            residuals = found.responses - self.predictions(design, weights, index)
            inputs = chunk.covariates, chunk.values, chunk.bins, chunk.arm
            pieces.append((*inputs, found.weights, residuals))
        return Residuals(*map(np.concatenate, zip(*pieces, strict=True)))

    def unsettled(self, path: Path, chunks: int | None) -> float:
        """How far one more step after a `path` would move the loss of the first `chunks`."""

        def work(index: int) -> tuple[Array]:
            used = ~np.isnan(self.targets[self.chunk(index).at])
            return (np.sum(self.likelihood.unsettled(path(index))[used]),)

        return 0.0 if self.likelihood.is_quadratic else float(self.rows.total(work, chunks)[0])

    def drift(self, path: Path, held: Curvature) -> float:
        """The mean squared relative change from the `held` weights to those after a `path`."""
        old, new = held.weights[0], self.linearised(path, 0).weights
        changes = (new - old)[old > 0] ** 2 / old[old > 0]
        return float(changes.sum() / old.sum()) if len(changes) else np.inf

    def loss(
        self, design: Design, path: Path, held: Curvature | None = None
    ) -> tuple[Quadratic, Curvature]:
        """The loss in a `design`'s weights, under the tuned noise, about the end of a `path`.

        Its gradient there is exact. A row that has a `held` curvature keeps it, which spares most
        of the arithmetic. The curvature that was used is given too.
        """
        weights: dict[int, Array] = {}

        def work(index: int) -> tuple[Array, Array, Array | None]:
            smooth, other = self.columns(design, index)
            found, fresh = self._held(path, index, held)
            weights[index] = found.weights
            other = np.vstack([other.T, found.responses], dtype=np.float32, casting="same_kind")
            weighted, new = other * found.weights.astype(np.float32), None
            if fresh.any():
                roots = np.sqrt(fresh).astype(np.float32)[:, None]
                scaled = smooth if np.all(fresh == 1) else smooth * roots
                new = scaled.T @ scaled
            return weighted @ smooth, weighted @ other.T, new

        size, others = design.features.size, len(design.part) + 1 - design.features.size
        smooth = held.products.copy() if held else np.zeros((size, size))
        cross, corner = np.zeros((others, size)), np.zeros((others, others))
        for across, own, new in self.rows.map(work, self.chunks):
            cross += across
            corner += own
            if new is not None:
                smooth += new
        products = np.block([[smooth, cross.T], [cross, (corner + corner.T) / 2]])
        products /= self.noise
        products.flat[:: len(products) + 1] *= 1 + _JITTER
        squares = products[-1, -1] if self.likelihood.is_quadratic else 0.0
        loss = Quadratic(products[:-1, :-1], products[-1, :-1], squares)
        return loss, Curvature(weights, smooth)

    def departures(
        self, design: Design, path: Path, held: Curvature | None, variances: Array
    ) -> tuple[Departures | RowDepartures, Curvature]:
        """As `loss` of a `design`, `path` and `held` curvature, with departures of `variances`."""
        if self.rows.chunks > 1 or self.rows.count >= design.features.size:
            loss, curvature = self.loss(design, path, held)
            return Departures(loss, variances), curvature
        found = self._held(path, 0, held)[0]
        roots = np.sqrt(found.weights / self.noise)
        columns = np.hstack(self.columns(design, 0)) * roots[:, None]
        departures = RowDepartures(columns, found.responses * roots, variances)
        return departures, Curvature({0: found.weights}, np.zeros((0, 0)))

    def _held(self, path: Path, index: int, held: Curvature | None) -> tuple[Linearised, Array]:
        """Chunk `index`'s loss with any `held` curvature, and the weights of the rows without."""
        found = self.linearised(path, index)
        if held is None or index not in held.weights:
            return found, found.weights
        fresh = found.weights * (held.weights[index] == 0)
        return found.with_weights(held.weights[index] + fresh), fresh
