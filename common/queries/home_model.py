"""A site's own model of one target, and its predictions for held-out rows. It stays there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.models.design import Design
from causalrff.common.models.fitted import DRAWS, SiteWeights
from causalrff.common.models.likelihoods import Likelihood
from causalrff.common.models.linear import Posterior, held_out_shifts
from causalrff.common.queries.site_model import Path, SiteModel
from causalrff.common.records import Array


@dataclass(frozen=True, eq=False)
class HomeModel:
    """What a `HomeFit` leaves."""

    site: SiteModel
    design: Design  # a site that lent on no term may have grown some of its own
    mean: Array  # of the weights' posterior
    kept: SiteWeights | None  # what the site stores, if patients' outcomes are predicted from it
    first_errors: Array  # the `errors` of chunk 0
    scoring: Posterior  # that behind held-out predictions, whose prior may be wider
    variances: Array  # those of that prior, for the features and the shared terms
    noise: float
    path: Path  # to where the loss was taken

    @property
    def likelihood(self) -> Likelihood:
        """Turns a prediction into a mean."""
        return self.site.likelihood

    def predictions(self, covariates: Array, as_if_known: Array | None = None) -> Array:
        """(rows, arms) at `covariates`, from all rows. See `Design.values` for `as_if_known`."""
        return self.design.predictions(self.design.columns(covariates, as_if_known), self.mean)

    def fitted(self, index: int) -> Array:
        """(rows,): the predictions for chunk `index` in its own arms, from all the rows."""
        return self.site.predictions(self.design, self.mean, index)

    def held_out(self, index: int) -> tuple[Array, ...]:
        """(rows, arms) three times for chunk `index`, in predictions that `likelihood` makes means.

        They are each row's without it or its cluster; each row's from all the rows; and how far
        leaving that row out moves the chunk's average.
        """
        design, (columns, fitted, shifts) = self.design, self._left_out(index)
        contrasts, slots = design.contrasts(self.site.chunk(index).arm), self._slots
        average = ((1 / contrasts).T @ columns)[design.part, np.arange(len(design.part))]
        drift = (slots * (average / len(columns))) @ shifts.T
        shifts *= columns
        held_out = fitted + (slots @ shifts.T).T
        by_slot = held_out / contrasts, fitted / contrasts, drift.T
        return tuple(design.by_arm(np.array(by_slot, float)))

    def held_out_shifts(self, index: int) -> Array:
        """(rows, columns): how the weights move without each row or cluster of chunk `index`."""
        return self._left_out(index)[2]

    def errors(self, index: int) -> Array:
        """(rows,): the posterior SD of each prediction in chunk `index`, in the row's own arm.

        A site with more than one chunk has small errors, and its first chunk's mean stands for all.
        """
        if index == 0:
            return self.first_errors
        return np.full(len(self.site.chunk(index).at), self.first_errors.mean())

    def error_draws(self, noise_only: bool) -> Array:
        """(rows, draws, arms): errors in chunk 0's held-out predictions, or their `noise_only`.

        With Σ the posterior's covariance and P the prior's precision, the noise's is Σ − ΣPΣ.
        """
        covariance, variances = self.scoring.covariance, self.variances
        scaled = noise_only * covariance[:, : len(variances)] / np.sqrt(variances)
        sizes, directions = np.linalg.eigh(covariance - scaled @ scaled.T)
        # The symmetric root does not depend on the directions' signs, which rounding can turn.
        root = (directions * np.sqrt(np.maximum(sizes, 0))) @ directions.T
        draws = np.random.default_rng(0).standard_normal((DRAWS, len(sizes))) @ root
        return self.design.predictions(self.design.columns(self.site.chunk(0).covariates), draws)

    @cached_property
    def _slots(self) -> Array:
        """(slots, columns): 1 where a column is in a slot."""
        slots = np.arange(self.design.part_count + 1)
        return np.equal.outer(slots, self.design.slot).astype(np.float32)

    def _left_out(self, index: int) -> tuple[Array, Array, Array]:
        """Chunk `index`'s columns, its predictions by slot, and its `held_out_shifts`."""
        site, scoring = self.site, self.scoring
        columns, other = site.columns(self.design, index)
        if other.size:
            columns = np.vstack([columns.T, other.T]).T
        fitted = ((self._slots * scoring.mean.astype(np.float32)) @ columns.T).T
        found, starts = (
            site.linearised(self.path, index),
            site.rows.cluster_starts(site.chunk(index).at),
        )
        weights, residuals = found.weights / self.noise, found.responses - fitted.sum(axis=1)
        return (
            columns,
            fitted,
            held_out_shifts(columns, weights, residuals, scoring.covariance, starts),
        )
