"""What patients who lack a flagged covariate borrow from those who have it. It stays at home."""

from collections.abc import Callable

import numpy as np

from causalrff.common.queries.home_model import HomeModel
from causalrff.common.queries.lending import Prepared
from causalrff.common.queries.scoring.completeness import SLOPE_VARIANCE, Completeness
from causalrff.common.records import Array


class Imputation:
    """What a `quantity` is for complete patients, given their arm and their other covariates.

    Args:
        completeness: The site's, on whose sample it is found by least squares.
        among: (rows,): the complete rows that it learns from.
        quantity: Gives (..., rows, arms) for a chunk.
    """

    def __init__(
        self, completeness: Completeness, among: Array, quantity: Callable[[Prepared], Array]
    ) -> None:
        self._inputs, sample = completeness.inputs, completeness.sample
        values = np.concatenate([quantity(each)[..., among[each.at], :] for each in sample], -2)
        self._arms = np.arange(values.shape[-1])
        design = np.vstack([self._design(each)[among[each.at]] for each in sample])
        prior = np.full(design.shape[1], 1 / SLOPE_VARIANCE)  # keeps many inputs solvable
        prior[len(self._inputs) :] = 1e-6  # the arms' levels are not shrunk
        self._slopes = np.linalg.solve(design.T @ design + np.diag(prior), design.T) @ values
        residuals, in_arm = values - design @ self._slopes, design[:, len(self._inputs) :].T > 0
        self._residuals = [residuals[..., each, :] for each in in_arm]

    def __call__(self, chunk: Prepared) -> Array:
        """(..., rows, arms), for every row of a `chunk`."""
        return np.asarray(self._design(chunk) @ self._slopes)

    def drawn(self, chunk: Prepared, random: np.random.Generator) -> Array:
        """The same, each with the residual of a `random` complete patient of its arm."""
        found = self(chunk)
        for arm, residuals in enumerate(self._residuals):
            at = np.flatnonzero(chunk.arm == arm)
            if donors := residuals.shape[-2]:
                found[..., at, :] += residuals[..., random.integers(donors, size=len(at)), :]
        return found

    def _design(self, chunk: Prepared) -> Array:
        return np.hstack([chunk.values[:, self._inputs], np.equal.outer(chunk.arm, self._arms)])


class Borrowing:
    """A `model`'s predictions for patients who lack some of the `flagged` covariates.

    They are those at a typical value, plus what the true value adds for like patients, by a site's
    `completeness`. A typical value alone is biased wherever those who lack it are not typical.
    """

    def __init__(self, model: HomeModel, flagged: Array, completeness: Completeness) -> None:
        self._model, self._flagged = model, flagged
        self._due = Imputation(completeness, completeness.complete, self._added)

    def predictions(
        self, chunk: Prepared, lacking: Array, random: np.random.Generator | None
    ) -> Array:
        """(rows, arms), before any link, for the rows of a `chunk` that are `lacking` a value.

        The risk at a mean value is not the mean risk, so a risk needs a `random` value.
        """
        gaps = np.isnan(chunk.covariates[:, self._flagged > 0])
        added = self._due.drawn(chunk, random) if random else self._due(chunk)
        due = np.einsum("rc,cra->ra", gaps, added)[lacking]
        return np.asarray(self._model.predictions(chunk.covariates[lacking], self._flagged) + due)

    def _added(self, chunk: Prepared) -> Array:
        """(flagged covariates, rows, arms): what each one's value adds to a `chunk`'s rows."""
        places = np.arange(len(self._flagged))
        without = [
            self._model.predictions(np.where(places == at, np.nan, chunk.covariates), self._flagged)
            for at in np.flatnonzero(self._flagged)
        ]
        return np.asarray(self._model.predictions(chunk.covariates) - np.array(without))
