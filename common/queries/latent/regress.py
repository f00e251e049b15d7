"""A peer group's totals for the latent model's regressions: first Newton steps, then slopes."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.latent.regression import (
    MOST_NEWTON_STEPS,
    Regression,
    RegressionLoss,
    Regressions,
    Slopes,
)
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.latent.influence import SiteBias
from causalrff.common.queries.latent.proxies import MeasuredGroup
from causalrff.common.queries.latent.site import LatentSite
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.score import Scoring
from causalrff.common.records import Array, Shapes, expect, expect_shape, triangle_size
from causalrff.common.study.plan import Study


def _sizes(measured: MeasuredGroup) -> list[int]:
    return [len(fixed) + len(blocks) for fixed, blocks in measured.priors()]


def _check_regression(regression: Regression, size: int) -> None:
    expect_shape("weights", regression.weights, size)
    expect_shape("variances", regression.variances, size)
    expect_shape("noise", regression.noise)
    expect(np.all(regression.variances > 0) and regression.noise > 0, "a variance is out of range")


def _commit_treatment(site: Witness, treatment: Regression) -> None:
    """The outcome's columns derive from it, and each other set of columns would give new sums."""
    site.commit("latent treatment model", treatment.digest)


@dataclass(frozen=True, eq=False)
class LatentStep(Checked):
    measured: MeasuredGroup
    treatment: Regression | None  # the settled one, if this step is the outcome's
    weights: Array

    def check(self, site: Witness) -> None:
        expect(self.measured.lends, "this group lends nothing")
        sizes = _sizes(self.measured)
        expect_shape("weights", self.weights, sizes[self.treatment is not None])
        if self.treatment:
            _check_regression(self.treatment, sizes[0])
            _commit_treatment(site, self.treatment)


class LatentStepQuery(SummedQuery[LatentStep, RegressionLoss]):
    name = "latent_step"
    sends = (
        "The gradient and curvature of a regression of the treatment, and then of the outcome, on "
        "the hidden confounder and the other covariates. There are at least three rows for each "
        "weight. This site's intercepts and rare levels are left out."
    )
    max_rounds = 2 * MOST_NEWTON_STEPS
    request = LatentStep
    reply = RegressionLoss

    def members(self, study: Study, request: LatentStep) -> Members:
        return request.measured.group.members

    def reply_shapes(self, study: Study, request: LatentStep) -> Shapes:
        size = len(request.weights)
        return {"precision": (triangle_size(size),), "shift": (size,), "residuals": (2,)}

    def compute(self, rows: Rows, request: LatentStep) -> RegressionLoss:
        site = LatentSite(rows, request.measured)
        if request.treatment is None:
            return site.treatment_loss(request.weights)
        return site.outcome(site.treatment(request.treatment.weights), request.weights).loss()


LATENT_STEP = LatentStepQuery()


@dataclass(frozen=True, eq=False)
class GroupRegressions(Checked):
    """A run has only one."""

    measured: MeasuredGroup
    scoring: Scoring
    regressions: Regressions | None  # none if the group lends nothing

    @property
    def shape(self) -> tuple[int, int]:
        """That of `Slopes.equations`."""
        weights = sum(_sizes(self.measured))
        return weights, triangle_size(self.measured.measurement.dimension) + weights

    def at_site(self, rows: Rows) -> tuple[Regressions, SiteBias]:
        """The regressions that the site with these `rows` uses, and its bias under them."""

        def make() -> tuple[Regressions, SiteBias]:
            site = LatentSite(rows, self.measured)
            regressions = self.regressions or site.fit_at_home()
            return regressions, SiteBias(site, regressions)

        return rows.latest("latent", self.digest, make)

    def counted_slopes(self, rows: Rows) -> Slopes:
        """Those of the site with these `rows`, with its bias only if that is in the average."""
        own, group = self.at_site(rows)[1].slopes, self.measured.group
        # In a group's total, a site that lends no row must not show a few by way of their bias.
        silent = (
            self.measured.lends
            and group.roster.silent(group.members, group.roster.min_cell)[rows.place]
        )
        return Slopes(
            own.equations, own.bias * (self.scoring.roles.compared[rows.place] and not silent)
        )

    def check(self, site: Witness) -> None:
        expect(self.measured.lends == (self.regressions is not None), "not the group's regressions")
        if both := self.regressions:
            for regression, size in zip(
                (both.treatment, both.outcome), _sizes(self.measured), strict=True
            ):
                _check_regression(regression, size)
            _commit_treatment(site, both.treatment)
        site.commit("latent regressions", self.digest)


class LatentSlopesQuery(SummedQuery[GroupRegressions, Slopes]):
    name = "latent_slopes"
    sends = (
        "The joint curvature of those two regressions, and how the summed bias changes with each "
        "weight. They give the intervals."
    )
    max_rounds = 1
    request = GroupRegressions
    reply = Slopes

    def members(self, study: Study, request: GroupRegressions) -> Members:
        return request.measured.group.members

    def check_request(self, study: Study, request: GroupRegressions) -> None:
        expect(request.measured.lends, "this group lends nothing")

    def reply_shapes(self, study: Study, request: GroupRegressions) -> Shapes:
        return {"equations": request.shape, "bias": request.shape[1:]}

    def compute(self, rows: Rows, request: GroupRegressions) -> Slopes:
        return request.counted_slopes(rows)


LATENT_SLOPES = LatentSlopesQuery()
