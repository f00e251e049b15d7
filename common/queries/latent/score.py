"""The bias that the hidden confounder leaves, and what taking it off adds to the variance."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.scores import EVERYBODY
from causalrff.common.models.latent.bias import MetropolisSampler
from causalrff.common.models.latent.regression import Sandwich, Slopes
from causalrff.common.queries.base import Checked, OwnQuery, SummedQuery, Witness
from causalrff.common.queries.latent.proxies import PROXY_ERROR, MeasurementError
from causalrff.common.queries.latent.regress import GroupRegressions
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.patients import ScoredSite, outcome_units
from causalrff.common.records import (
    Array,
    Record,
    Shapes,
    expect,
    expect_shape,
    symmetric,
    triangle_size,
)
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class BiasRequest(Checked):
    fitted: GroupRegressions
    slopes: Slopes | None  # the group's total, if it lends
    error: MeasurementError  # of V

    @property
    def entries(self) -> int:
        """How many the triangle of V has."""
        return triangle_size(self.fitted.measured.measurement.dimension)

    def check(self, site: Witness) -> None:
        expect((self.slopes is None) == (self.fitted.regressions is None), "not the group's slopes")
        if self.slopes:
            expect_shape("equations", self.slopes.equations, *self.fitted.shape)
            expect_shape("bias", self.slopes.bias, self.fitted.shape[1])
        expect_shape("covariance", self.error.covariance, triangle_size(self.entries))
        site.commit("latent slopes", self.digest)


@dataclass(frozen=True, eq=False)
class BiasSums(Record):
    """Sums over rows, in standard deviations of the outcome."""

    bias: Array  # ()
    added: Array  # (): to the summed squares of the doubly robust scores, through the weights
    modelled: Array  # (): the part of that which the stored draws would give
    by_error: Array  # the bias's slope in the triangle of V, with the weights following it
    accepted: Array  # (): each row's share of Metropolis proposals


@dataclass(frozen=True, eq=False)
class OwnBias(Record):
    """Of the site's own average, in standard deviations of the outcome."""

    bias: Array  # ()
    added: Array  # (): to the variance of its doubly robust estimate


class _Scored:
    """Each row's bias and doubly robust score, at the site with these `rows`."""

    def __init__(self, rows: Rows, request: BiasRequest) -> None:
        regressions, self.site = request.fitted.at_site(rows)
        self.sandwich = Sandwich(regressions, request.slopes or self.site.slopes)
        self._patients = ScoredSite(
            rows, request.fitted.measured.final, request.fitted.scoring.flagged
        )
        self._rows, refined = rows, rows.study.model.sampler == "metropolis"
        scale = outcome_units(self._patients.layout)[1] / self.site.outcome.link.sd

        def work(index: int) -> tuple[Array, Array]:
            apart, chunk = self.site.separation(index), self._patients.chunk(index)
            accepted = np.zeros(len(chunk.at))
            if refined:
                apart.steps, accepted = MetropolisSampler.standard().refine(
                    apart.chance, apart.spread
                )
            control, treated = EVERYBODY.scores(chunk.adjusted).value.T * scale
            return chunk.at, np.array([self.site.bias(index, apart), treated - control, accepted])

        self._tables = list(rows.map(work))
        sums = np.hstack([table for _, table in self._tables]).sum(axis=1)
        self.bias, self._scores, self.accepted = sums

    def squares(self, multipliers: Array, counted: bool) -> tuple[float, float]:
        """What a sum of biases adds to the scores' summed squares, and the weights' own squares.

        The sum has these `multipliers`, and this site's own rows may be `counted` in it.
        """
        rows, units = self._rows, self._patients.units

        def work(index: int) -> tuple[Array, ...]:
            at, (bias, scores, _) = self._tables[index]
            moves = self.site.influence(index, multipliers, counted)
            bias, scores = bias - self.bias / rows.count, scores - self._scores / rows.count
            table = np.column_stack([bias * counted + moves, scores * counted, moves])
            bias, scores, moves = self._patients.unit_sums(at, table).T
            return bias @ (bias - 2 * scores), moves @ moves

        added, own = np.array(rows.total(work)) * units / max(units - 1, 1)
        return float(added), float(own)


def _scored(rows: Rows, request: BiasRequest) -> _Scored:
    return rows.latest("latent scores", request.digest, lambda: _Scored(rows, request))


class BiasQuery(SummedQuery[BiasRequest, BiasSums]):
    name = "latent_bias"
    sends = (
        "The bias that the hidden confounder leaves, summed over patients, with a few sums for its "
        "interval and the sampler's acceptance rate."
    )
    max_rounds = 1
    request = BiasRequest
    reply = BiasSums

    def label(self, request: BiasRequest) -> bytes:
        common = PROXY_ERROR.label(request.fitted.measured) + request.error.digest
        common += request.fitted.scoring.digest
        return self.name.encode() + b"\0" + common

    def reply_shapes(self, study: Study, request: BiasRequest) -> Shapes:
        sums: Shapes = dict.fromkeys(("bias", "added", "modelled", "accepted"), ())
        return sums | {"by_error": (request.entries,)}

    def compute(self, rows: Rows, request: BiasRequest) -> BiasSums:
        scored, entries = _scored(rows, request), request.entries
        own, sandwich = request.fitted.counted_slopes(rows), scored.sandwich
        counted = bool(request.fitted.scoring.roles.compared[rows.place])
        multipliers = sandwich.multipliers((request.slopes or own).bias)
        return BiasSums(
            bias=np.array(scored.bias * counted),
            added=np.array(scored.squares(multipliers, counted)[0]),
            modelled=np.array(multipliers @ sandwich.information(own.equations) @ multipliers),
            by_error=own.bias[:entries] - multipliers @ own.equations[:, :entries],
            accepted=np.array(scored.accepted * counted),
        )


LATENT_BIAS = BiasQuery()


class OwnBiasQuery(OwnQuery[BiasRequest, OwnBias]):
    name = "latent_own_bias"
    sends = "Two numbers: that bias in this site's own average, and the variance that it adds."
    max_rounds = 1
    request = BiasRequest
    reply = OwnBias

    def reply_shapes(self, study: Study, request: BiasRequest) -> Shapes:
        return {"bias": (), "added": ()}

    def compute(self, rows: Rows, request: BiasRequest) -> OwnBias:
        roles = request.fitted.scoring.roles
        if not (roles.reporting & roles.compared)[rows.place]:
            return OwnBias(np.zeros(()), np.zeros(()))
        scored, entries = _scored(rows, request), request.entries
        own, sandwich = scored.site.slopes, scored.sandwich
        multipliers = sandwich.multipliers(own.bias)
        added, squares = scored.squares(multipliers, True)
        here, peers = (
            multipliers @ sandwich.information(each) @ multipliers
            for each in (own.equations, sandwich.total.equations - own.equations)
        )
        if rows.study.cluster:
            peers *= max(squares / max(here, 1e-12), 1)
        by_error = own.bias[:entries] - multipliers @ sandwich.total.equations[:, :entries]
        added += peers + by_error @ symmetric(request.error.covariance) @ by_error
        return OwnBias(np.array(scored.bias / rows.count), np.array(added / rows.count**2))


LATENT_OWN_BIAS = OwnBiasQuery()
