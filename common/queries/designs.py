"""A head's design at one site, and the loss of every column of its weights."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.heads import (
    DRAW_COLUMNS,
    DRAWS,
    FOLDS,
    LOOSE_FOLDS,
    OUTCOME_COLUMNS,
    PLAIN_FOLDS,
    PROPENSITY_COLUMNS,
    Heads,
)
from causalrff.common.models.likelihoods import GaussianLoss, treatment_loss
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array

# Half a million rows, taken at random, fix a propensity well enough and fit in the cache.
PROPENSITY_CHUNKS = 256
HELD_OUT = np.full(OUTCOME_COLUMNS, -1)
HELD_OUT[PLAIN_FOLDS] = HELD_OUT[LOOSE_FOLDS] = range(FOLDS)


@dataclass(frozen=True, eq=False)
class Block:
    """One chunk, as the loss takes it."""

    design: Array  # (rows, features)
    targets: Array  # (rows, columns), or (rows, 1) if they are alike
    row_weights: Array  # (rows, columns)

    @property
    def nbytes(self) -> int:
        return self.design.nbytes + self.targets.nbytes + self.row_weights.nbytes


@dataclass(frozen=True, eq=False)
class Quadratic:
    """A Gaussian loss in closed form, which spares later rounds the rows. It stays at the site."""

    gram: Array  # (features, features): ΨᵀΨ
    fold_grams: Array  # (FOLDS, features, features)
    moments: Array  # (columns, features): Ψᵀy over each column's rows
    squares: Array  # (columns,): yᵀy over them

    @property
    def nbytes(self) -> int:
        return self.gram.nbytes + self.fold_grams.nbytes


class Design:
    """Head 0 is the outcome's, and head 1 the propensity's."""

    def __init__(self, rows: Rows, heads: Heads, index: int) -> None:
        rows.enter(heads.digest)
        self.rows = rows
        self.head = heads.each()[index]
        self.loss = treatment_loss(heads.scaling) if index else heads.outcome_loss(rows.study)
        self.columns = PROPENSITY_COLUMNS if index else OUTCOME_COLUMNS
        self._scaling = heads.scaling
        self._index = index
        self._chunks = PROPENSITY_CHUNKS if index else None
        # With fewer rows than this, products with the rows are the cheaper way.
        self._closed_form = isinstance(self.loss, GaussianLoss) and rows.count > 2 * self.head.size

    def loss_and_gradient(self, weights: Array) -> tuple[Array, Array]:
        """(columns,) and (columns, features), at weights of the latter shape."""
        if self._closed_form:
            return self._quadratic_loss(weights.astype(np.float64))
        transposed = np.ascontiguousarray(weights.T, np.float32)

        def work(index: int) -> tuple[Array, Array]:
            block = self.block(index)
            losses, slopes = self.loss(block.design @ transposed, block.targets)
            slopes *= block.row_weights
            return np.einsum("rc,rc->c", losses, block.row_weights), slopes.T @ block.design

        loss, gradient = self.rows.total(work, self._chunks)
        return loss, gradient

    def normal_equations(self) -> tuple[Array, Array]:
        """ΨᵀΨ and Ψᵀy, with y the standardised target."""
        if self._closed_form:
            return self._quadratic().gram, self._quadratic().moments[0]

        def work(index: int) -> tuple[Array, Array]:
            design, targets = self.standardised(index)
            return design.T @ design, design.T @ targets

        gram, moments = self.rows.total(work, self._chunks)
        return gram, moments

    def standardised(self, index: int) -> tuple[Array, Array]:
        """One chunk's design and standardised target, in float64."""
        block = self.block(index)
        targets = block.targets[:, 0].astype(np.float64)
        if not isinstance(self.loss, GaussianLoss):
            targets = self.loss.standardise(targets)
        return block.design.astype(np.float64), targets

    def block(self, index: int) -> Block:
        return self.rows.cached((self._index, index), lambda: self._make_block(index))

    def _make_block(self, index: int) -> Block:
        rows, chunk = self.rows, self.rows.chunk(index)
        inputs = self._scaling.inputs(rows.study, chunk.covariates).astype(np.float32)
        design = self.head.design(self.head.features(inputs), chunk.treatment - rows.treated_share)
        values = chunk.treatment if self._index else chunk.outcome
        targets = self.loss.targets(values)[:, None].astype(np.float32)
        row_weights = (chunk.fold[:, None] != HELD_OUT[: self.columns]).astype(np.float32)
        if self.columns == OUTCOME_COLUMNS:
            # A draw refits on resampled data, in a way that only the site knows.
            random, shape = rows.random("draws", index), (len(values), DRAWS)
            if isinstance(self.loss, GaussianLoss):
                targets = np.repeat(targets, self.columns, axis=1)
                targets[:, DRAW_COLUMNS] += self.loss.noise**0.5 * random.standard_normal(shape)
            else:
                row_weights[:, DRAW_COLUMNS] = random.standard_exponential(shape)
        return Block(design, targets, row_weights)

    def _quadratic(self) -> Quadratic:
        def work(index: int) -> tuple[Array, Array, Array]:
            block = self._make_block(index)
            design, targets = block.design.astype(np.float64), block.targets.astype(np.float64)
            grams = np.empty((FOLDS, self.head.size, self.head.size))
            for gram, kept in zip(grams, block.row_weights[:, PLAIN_FOLDS].T, strict=True):
                held_out = design[kept == 0]
                np.matmul(held_out.T, held_out, out=gram)
            weighted = targets * block.row_weights
            return grams, weighted.T @ design, np.einsum("rc,rc->c", weighted, targets)

        def make() -> Quadratic:
            grams, moments, squares = self.rows.total(work)
            return Quadratic(grams.sum(axis=0), grams, moments, squares)

        return self.rows.cached("quadratic", make, always=True)

    def _quadratic_loss(self, weights: Array) -> tuple[Array, Array]:
        form = self._quadratic()
        fitted = weights @ form.gram
        for fold, gram in enumerate(form.fold_grams):
            fitted[fold == HELD_OUT] -= weights[fold == HELD_OUT] @ gram
        loss = 0.5 * form.squares + np.einsum("cf,cf->c", weights, 0.5 * fitted - form.moments)
        return self.loss.curvature * loss, self.loss.curvature * (fitted - form.moments)
