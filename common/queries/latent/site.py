"""The latent model's two regressions on one site's rows. Their intercepts never leave it."""

from collections.abc import Callable

import numpy as np

from causalrff.common.models.latent.bias import (
    TREATMENT_LINK,
    Separation,
    hidden_columns,
    linearised,
)
from causalrff.common.models.latent.measurement import Belief
from causalrff.common.models.latent.regression import (
    MOST_NEWTON_STEPS,
    NewtonFit,
    RegressionLoss,
    Regressions,
)
from causalrff.common.models.likelihoods import Likelihood, Linearised
from causalrff.common.models.linear import Quadratic
from causalrff.common.queries.latent.proxies import MeasuredGroup
from causalrff.common.queries.lending import (
    Prepared,
    home_targets,
    lent_targets,
    models_of,
    prepared,
)
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.records import Array, triangle

HOME_VARIANCE = 100.0  # an intercept's prior: flat, but finite for an arm with no event
# Weights that spread the logits wider than this are scaled down. They would leave a few patients
# alone in a sum, and no real treatment or event is so nearly certain.
_WIDEST_LOGIT_SD = 6.0


class SiteRegression:
    """One regression, with a site's intercepts at their best for the `shared` weights.

    Args:
        site: Whose rows it has.
        columns: Gives a chunk's intercept columns, and its shared ones.
        link: The target's likelihood.
        targets: (rows,), with NaN for a row that it does not learn from.
        shared: The other weights.

    Attributes:
        weights: The intercepts, and then the others.
    """

    def __init__(
        self,
        site: "LatentSite",
        columns: Callable[[int], tuple[Array, Array]],
        link: Likelihood,
        targets: Array,
        shared: Array,
    ) -> None:
        self._site, self._columns, self.link, self._targets = site, columns, link, targets
        rows = site.rows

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
        predictions, targets = columns @ self.weights, self._targets[self._site.chunk(index).at]
        found = _linearised(self.link, predictions, targets)
        return columns, found.weights * (index < LENDING_CHUNKS), found.responses - predictions

    def loss(self) -> RegressionLoss:
        """The loss in the shared weights, about the present ones."""

        def work(index: int) -> tuple[Array, ...]:
            columns, weights, residuals = self.terms(index)
            weighted, learned = columns.T * weights, np.count_nonzero(weights)
            squares = weights @ residuals**2 if self.link.is_quadratic else learned
            return weighted @ columns, weighted @ residuals, np.array([squares, learned])

        precision, pull, residuals = self._site.rows.total(work, LENDING_CHUNKS)
        prior = Quadratic.prior(np.full(self.homes, HOME_VARIANCE))
        loss = Quadratic(precision, pull + precision @ self.weights)
        loss = (loss + prior.placed(np.arange(self.homes), len(pull))).marginal(self.homes)
        return RegressionLoss(triangle(loss.precision), loss.shift, residuals)


def _linearised(link: Likelihood, predictions: Array, targets: Array) -> Linearised:
    found = linearised(link, predictions, np.nan_to_num(targets))
    return Linearised(found.weights * ~np.isnan(targets), found.responses)


class LatentSite:
    """A site's `rows` under a `measured` group's model. One that lends uses lent targets."""

    def __init__(self, rows: Rows, measured: MeasuredGroup) -> None:
        self.rows, self.measured, group = rows, measured, measured.group
        self._layout = layout = group.kernels.layout
        model = models_of(rows, layout)[0]
        self._link, self._outcome = (
            group.kernels.basis.likelihood(model),
            home_targets(rows, layout, model),
        )
        self.learns_treatment = rows.has_every_arm
        if measured.lends and group.clearance:
            self._outcome = lent_targets(rows, layout, group.members, group.clearance.few_events)[0]
            silent = group.roster.silent(group.members, group.roster.min_cell)[rows.place]
            self.learns_treatment &= not silent

    def chunk(self, index: int) -> Prepared:
        """The one with this `index`."""
        return prepared(self.rows, self._layout, index)

    def belief(self, index: int) -> Belief:
        """That of the chunk with this `index`."""
        measured = self.measured
        return self.rows.cached(
            ("belief", measured.digest, index),
            lambda: measured.measurement.belief(self.chunk(index).values, measured.direct),
        )

    def treatment(self, shared: Array) -> SiteRegression:
        """The treatment's regression on m and the direct columns, at the `shared` weights."""

        def columns(index: int) -> tuple[Array, Array]:
            belief = self.belief(index)
            # At a site with one arm, covariates did not decide the treatment.
            others = np.hstack([belief.mean, belief.direct]) * self.rows.has_every_arm
            return np.ones((len(others), 1)), others

        return SiteRegression(self, columns, TREATMENT_LINK, self.rows.cohort.treatment, shared)

    def separation(
        self, treatment: SiteRegression, index: int, flagged: Array | None = None
    ) -> Separation:
        """The arms' means of z in chunk `index`, under a `treatment` regression.

        See `Measurement.as_if_known` for `flagged`.
        """
        belief, weights = self.belief(index), treatment.weights
        if flagged is not None:
            belief = self.measured.measurement.as_if_known(
                belief, self.chunk(index).values, flagged
            )
        slopes = weights[1 : 1 + belief.mean.shape[1]] * self.rows.has_every_arm
        return Separation(belief, treatment.predictions(index), slopes)

    def outcome_columns(self, index: int, position: Array, arm: Array) -> tuple[Array, Array]:
        """The outcome's home and shared columns in chunk `index`, at a `position` and `arm`."""
        shared = np.hstack([hidden_columns(position, arm), self.belief(index).direct])
        return np.column_stack([np.ones(len(arm)), arm - 0.5]), shared

    def outcome(self, treatment: SiteRegression, shared: Array) -> SiteRegression:
        """The outcome's regression at the `shared` weights, after this `treatment` regression."""

        def columns(index: int) -> tuple[Array, Array]:
            arm = self.chunk(index).arm
            return self.outcome_columns(index, self.separation(treatment, index).position(arm), arm)

        return SiteRegression(self, columns, self._link, self._outcome, shared)

    def treatment_loss(self, shared: Array) -> RegressionLoss:
        """That at the `shared` weights, or zeros if the site does not learn the treatment."""
        loss = self.treatment(shared).loss()
        return RegressionLoss(*(each * self.learns_treatment for each in loss.arrays().values()))

    def fit_at_home(self) -> Regressions:
        """Both regressions, from this site's rows alone."""
        first, second = (NewtonFit(*prior) for prior in self.measured.priors())
        while not first.settled and len(first.trace) < MOST_NEWTON_STEPS:
            first.step(self.treatment_loss(first.result.weights))
        treatment = self.treatment(first.result.weights)
        while not second.settled and len(second.trace) < MOST_NEWTON_STEPS:
            second.step(self.outcome(treatment, second.result.weights).loss())
        return Regressions(first.result, second.result)
