"""The latent model's two regressions on one site's rows."""

from dataclasses import replace

import numpy as np

from causalrff.common.kernels.inputs import MISSING
from causalrff.common.models.latent.bias import (
    TREATMENT_LINK,
    Separation,
    hidden_columns,
)
from causalrff.common.models.latent.measurement import Belief, further_information
from causalrff.common.models.latent.regression import (
    MOST_NEWTON_STEPS,
    NewtonFit,
    RegressionLoss,
    Regressions,
)
from causalrff.common.queries.latent.intercepts import SiteRegression
from causalrff.common.queries.latent.proxies import MeasuredGroup
from causalrff.common.queries.lending import (
    Prepared,
    home_targets,
    lent_targets,
    models_of,
    prepared,
)
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array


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
        """That of the chunk with this `index`. The terms follow its direct columns."""
        measured, (terms, places) = self.measured, self.measured.terms

        def make() -> Belief:
            chunk = self.chunk(index)
            found = measured.measurement.belief(chunk.values, measured.direct)
            columns = terms.values(self._layout.inputs, chunk.covariates, chunk.values)
            if measured.lends:
                member = measured.group.members.index(self.rows.place)
                columns *= measured.final.state.pool.lent_by(member)[places]
            return replace(found, direct=np.hstack([found.direct, columns]))

        return self.rows.cached(("belief", measured.digest, index), make)

    def own_information(self) -> Array:
        """(k, k): what proxies too rare to share add, since this site adjusts for them."""
        inputs, measurement = self._layout.inputs, self.measured.measurement
        is_proxy = np.array([each.role == "proxy" for each in self.rows.study.covariates.values()])
        own = np.flatnonzero(is_proxy[inputs.covariate] & (inputs.code != MISSING))
        own, k = np.setdiff1d(own, measurement.columns), measurement.dimension

        def work(index: int) -> tuple[Array, ...]:
            table = np.hstack([self.belief(index).mean, self.chunk(index).values[:, own]])
            return table.sum(axis=0), table[:, :k].T @ table, np.sum(table**2, axis=0)

        mean, products, squares = (each / self.rows.count for each in self.rows.total(work))
        products, variances = products - np.outer(mean[:k], mean), (squares - mean**2)[k:]
        return further_information(products[:, :k], products[:, k:], variances, self.rows.count)

    def treatment(self, shared: Array) -> SiteRegression:
        """The treatment's regression on m and the direct columns, at the `shared` weights."""

        def columns(index: int) -> tuple[Array, Array]:
            belief = self.belief(index)
            # At a site with one arm, covariates did not decide the treatment.
            others = np.hstack([belief.mean, belief.direct]) * self.rows.has_every_arm
            return np.ones((len(others), 1)), others

        return SiteRegression(
            self.rows, columns, TREATMENT_LINK, self.rows.cohort.treatment, shared
        )

    def separation(
        self, treatment: SiteRegression, index: int, own: Array | None = None
    ) -> Separation:
        """The arms' means of z in chunk `index`, under a `treatment` regression.

        They are given the shared proxies, and any `own` information of the site's.
        """
        belief, weights = self.belief(index), treatment.weights
        if own is not None:
            surer = np.eye(belief.mean.shape[1]) + belief.covariance @ own
            belief = replace(belief, covariance=np.linalg.solve(surer, belief.covariance))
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

        return SiteRegression(self.rows, columns, self._link, self._outcome, shared)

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
