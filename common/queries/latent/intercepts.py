"""A regression on one site's rows, whose intercepts are fitted there and never leave."""

from collections.abc import Callable

import numpy as np

from causalrff.common.models.latent.bias import (
    linearised,
)
from causalrff.common.models.latent.regression import (
    RegressionLoss,
)
from causalrff.common.models.likelihoods import Likelihood, Linearised
from causalrff.common.models.linear import Quadratic
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.records import Array, triangle

HOME_VARIANCE = 100.0  # an intercept's prior: flat, but finite for an arm with no event
# Weights that spread the logits wider than this are scaled down. They would leave a few patients
# alone in a sum, and no real treatment or event is so nearly certain.
_WIDEST_LOGIT_SD = 6.0


class SiteRegression:
    """One regression, with a site's intercepts at their best for the `shared` weights.

    Args:
        rows: The site's.
        columns: Gives a chunk's intercept columns, and its shared ones.
        link: The target's likelihood.
        targets: (rows,), with NaN for a row that it does not learn from.
        shared: The other weights.

    Attributes:
        weights: The intercepts, and then the others.
    """

    def __init__(
        self,
        rows: Rows,
        columns: Callable[[int], tuple[Array, Array]],
        link: Likelihood,
        targets: Array,
        shared: Array,
    ) -> None:
        self._rows, self._columns, self.link, self._targets = rows, columns, link, targets

        def parts(index: int) -> Array:
            home, others = columns(index)
            return np.column_stack([home, others @ shared])

        table = np.vstack(list(rows.map(parts, LENDING_CHUNKS)))
        home, offsets, own = table[:, :-1], table[:, -1], targets[rows.leading(LENDING_CHUNKS)]
        scale = 1.0
        if not link.is_quadratic:
            scale /= max(offsets.std() / link.sd / _WIDEST_LOGIT_SD, 1)
        self.homes, intercepts = home.shape[1], np.zeros(home.shape[1])
        intercepts[0] = -scale * offsets.mean()
        for _ in range(100):
            found = _linearised(link, predictions := home @ intercepts + scale * offsets, own)
            step = np.linalg.solve(
                home.T * found.weights @ home + np.eye(self.homes) / HOME_VARIANCE,
                home.T @ (found.weights * (found.responses - predictions))
                - intercepts / HOME_VARIANCE,
            )
            # A logit moves by one at most, which no start can overshoot with.
            intercepts += step / (1 if link.is_quadratic else max(np.abs(step).max() / link.sd, 1))
            if np.abs(step).max() < 1e-10:
                break
        self.weights = np.append(intercepts, scale * shared)

    def predictions(self, index: int) -> Array:
        """(rows,) for chunk `index`."""
        home, others = self._columns(index)
        return np.asarray(home @ self.weights[: self.homes] + others @ self.weights[self.homes :])

    def terms(self, index: int) -> tuple[Array, Array, Array]:
        """For chunk `index`: its columns, and each row's curvature and residual, for unit noise."""
        columns = np.hstack(self._columns(index))
        predictions, targets = columns @ self.weights, self._targets[self._rows.chunk(index).at]
        found = _linearised(self.link, predictions, targets)
        return columns, found.weights * (index < LENDING_CHUNKS), found.responses - predictions

    def loss(self) -> RegressionLoss:
        """The loss in the shared weights, about the present ones."""

        def work(index: int) -> tuple[Array, ...]:
            columns, weights, residuals = self.terms(index)
            weighted, learned = columns.T * weights, np.count_nonzero(weights)
            squares = weights @ residuals**2 if self.link.is_quadratic else learned
            return weighted @ columns, weighted @ residuals, np.array([squares, learned])

        precision, pull, residuals = self._rows.total(work, LENDING_CHUNKS)
        prior = Quadratic.prior(np.full(self.homes, HOME_VARIANCE))
        loss = Quadratic(precision, pull + precision @ self.weights)
        loss = (loss + prior.placed(np.arange(self.homes), len(pull))).marginal(self.homes)
        return RegressionLoss(triangle(loss.precision), loss.shift, residuals)


def _linearised(link: Likelihood, predictions: Array, targets: Array) -> Linearised:
    found = linearised(link, predictions, np.nan_to_num(targets))
    return Linearised(found.weights * ~np.isnan(targets), found.responses)
