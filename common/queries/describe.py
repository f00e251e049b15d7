"""Describe: the inputs' pooled means and covariance, from which the kernels take their scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.kernels.features import Standardiser
from causalrff.common.models.likelihoods import Likelihood, likelihood
from causalrff.common.models.nuisance import OUTCOME, PROPENSITY_ARM, RECORDED, NuisanceModel
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.cells import Clearance
from causalrff.common.queries.lending import budgets, exposure_of, prepared
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.records import (
    Array,
    Record,
    Shapes,
    expect,
    expect_shape,
    symmetric,
    triangle,
    triangle_size,
)
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class SharedInputs(Checked):
    """The whole study's vote on the inputs. A run has only one."""

    clearance: Clearance

    @cached_property
    def columns(self) -> Array:
        """Which columns of `Inputs.values` are not rare."""
        return np.flatnonzero(~self.clearance.rare_inputs[self.clearance.layout.inputs.owner])

    def check(self, site: Witness) -> None:
        request = self.clearance.request
        whole = request.members == request.layout.roster.everybody and not len(request.new.model)
        expect(whole, "the vote is not the whole study's")
        site.commit("shared inputs", self.digest)


@dataclass(frozen=True, eq=False)
class Moments(Record):
    products: Array  # the triangle of summed products of a 1 and the shared columns


class DescribeQuery(SummedQuery[SharedInputs, Moments]):
    name = "describe"
    sends = (
        "Sums and summed cross-products of the covariates, as ranks and with extreme values pulled "
        "in. Rare levels, the outcome and the arm are left out."
    )
    max_rounds = 1
    request = SharedInputs
    reply = Moments

    def reply_shapes(self, study: Study, request: SharedInputs) -> Shapes:
        return {"products": (triangle_size(1 + len(request.columns)),)}

    def compute(self, rows: Rows, request: SharedInputs) -> Moments:
        layout, roster = request.clearance.layout, request.clearance.layout.roster

        def work(index: int) -> tuple[Array, ...]:
            values = prepared(rows, layout, index).values[:, request.columns]
            affine = np.column_stack([np.ones(len(values)), values])
            return (affine.T @ affine,)

        speaks = not roster.silent(roster.everybody, roster.min_cell)[rows.place]
        return Moments(triangle(rows.total(work, LENDING_CHUNKS)[0] * _sent(request) * speaks))


def _sent(shared: SharedInputs) -> Array:
    """Which products leave. Those of more columns than the rows cover could give the rows."""
    roster, place = shared.clearance.layout.roster, np.arange(1 + len(shared.columns))
    covered = place <= budgets(roster, roster.everybody, RECORDED).min()
    return np.asarray(
        np.outer(covered, covered) | (np.outer(place, place) == 0) | np.eye(len(place), dtype=bool)
    )


DESCRIBE = DescribeQuery()


@dataclass(frozen=True, eq=False)
class Basis(Checked):
    """What standardises the shared inputs and each model's target."""

    shared: SharedInputs
    moments: Moments  # the total
    event_rate: Array  # (), if the outcome is a risk

    @property
    def layout(self) -> Layout:
        return self.shared.clearance.layout

    @cached_property
    def _mean_and_covariance(self) -> tuple[Array, Array]:
        products = symmetric(self.moments.products)
        products = products / max(products[0, 0], 1)
        mean = products[0, 1:]
        covariance = (products[1:, 1:] - np.outer(mean, mean)) * _sent(self.shared)[1:, 1:]
        return mean, covariance

    @cached_property
    def standardiser(self) -> Standardiser:
        mean, covariance = self._mean_and_covariance
        inputs, columns = self.layout.inputs, self.shared.columns
        kept = columns[columns < inputs.size]
        scale = np.sqrt(max(np.diag(covariance)[: len(kept)].sum(), 1e-3))
        return Standardiser(
            columns, np.searchsorted(kept, inputs.owner[columns]), mean, np.array(scale)
        )

    @property
    def covariance(self) -> Array:
        """That of the standardiser's linear columns."""
        return np.asarray(self._mean_and_covariance[1] / self.standardiser.scale**2)

    def likelihood(self, model: NuisanceModel) -> Likelihood:
        """That of a `model`, centred on the study's mean target."""
        roster, scale = self.layout.roster, self.layout.outcome_scale
        if model.cause is not None:
            return likelihood(model.likelihood, self.layout.timed.share(model.cause), 1.0)
        if scale and model.name == OUTCOME:
            return likelihood(model.likelihood, float(scale.mean), float(scale.sd))
        least = 0.5 / roster.rows.sum()
        mean = (
            self.event_rate if model.name == OUTCOME else roster.recorded.sum() / roster.rows.sum()
        )
        if arm := PROPENSITY_ARM.get(model.name):
            counts = roster.arms[roster.comparable].sum(axis=0)
            mean = counts[arm] / (counts[0] + counts[arm])
        return likelihood(model.likelihood, float(np.clip(mean, least, 1 - least)), 1.0)

    def standardised(self, rows: Rows, model: NuisanceModel, targets: Array) -> Array:
        """A `model`'s `targets` for a site's `rows`, on the scale of its predictions near zero."""
        exposure = exposure_of(rows, self.layout, model)
        return (exposure or self.likelihood(model)).standardise(targets)

    def check(self, site: Witness) -> None:
        expect_shape("products", self.moments.products, triangle_size(1 + len(self.shared.columns)))
        expect_shape("event_rate", self.event_rate)
        site.commit("basis", self.digest)
