"""The study's one measurement model: the sums that it comes from, and those that give its error."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.kernels.inputs import MISSING
from causalrff.common.kernels.terms import Term, Terms
from causalrff.common.models.latent.bias import OUTCOME_TERMS
from causalrff.common.models.latent.measurement import Measurement, present
from causalrff.common.models.nuisance import OUTCOME, PROPENSITY, RECORDED
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.group import PeerGroup
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.lending import budgets, learning_rows, prepared
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.records import (
    Array,
    Record,
    Shapes,
    expect,
    expect_shape,
    triangle,
    triangle_size,
)
from causalrff.common.study.plan import Study

# As many as the measured models have features. Those left out are still adjusted for by them.
_MOST_COLUMNS = 400


class ProxyColumns:
    """The columns of `Inputs.values` that the `study`'s latent model reads. Every `group` agrees.

    None is rare, and there are three rows for each. Covariates with few levels come first.

    Attributes:
        columns: Their places in `Inputs.values`.
        covariate: The one that each comes from.
        scored: Whether each may be part of a proxy's score. A continuous one's is its rank.
        gaps: The column that marks each as missing, or −1.
        budget: The most weights that any site may send a gradient for.
    """

    def __init__(self, study: Study, group: PeerGroup) -> None:
        inputs, roster = group.kernels.layout.inputs, group.roster
        self.budget = int(budgets(roster, roster.everybody, RECORDED).min())
        usable = np.flatnonzero(group.own[inputs.owner] == 0)
        covariate, is_raw = inputs.covariate[inputs.owner[usable]], usable >= inputs.size
        width = np.bincount(covariate[~is_raw], minlength=len(study.covariates))[covariate]
        order = np.lexsort((covariate, width, is_raw))[: min(self.budget, _MOST_COLUMNS)]
        self.columns, self.covariate = usable[order], covariate[order]
        is_gap = inputs.code[inputs.owner[self.columns]] == MISSING
        is_proxy = np.array([each.role == "proxy" for each in study.covariates.values()])
        self.scored = is_proxy[self.covariate] & ~is_gap & ~is_raw[order]
        self.gap_of = np.full(len(study.covariates), -1)
        self.gap_of[self.covariate[is_gap]] = self.columns[is_gap]
        self.gaps = np.where(is_gap, -1, self.gap_of[self.covariate])

    @property
    def most_dimensions(self) -> int:
        """The largest k whose sums have three rows behind each weight."""
        sizes = [OUTCOME_TERMS * k + triangle_size(k) for k in range(1, 17)]
        return int(np.searchsorted(sizes, self.budget, "right"))


def speaks(rows: Rows, group: PeerGroup) -> bool:
    """Whether the site with these `rows`, of this `group`, adds to totals over the whole study."""
    return not group.roster.silent(group.roster.everybody, group.roster.min_cell)[rows.place]


def _site_means(rows: Rows, group: PeerGroup, chosen: ProxyColumns) -> tuple[Array, Array]:
    """Each column's sum over the rows that have a value, and its mean."""

    def work(index: int) -> tuple[Array, ...]:
        values = prepared(rows, group.kernels.layout, index).values
        seen = present(values, chosen.gaps)
        return np.sum(values[:, chosen.columns] * seen, axis=0), seen.sum(axis=0)

    sums, counts = rows.total(work, LENDING_CHUNKS)
    return sums, sums / np.maximum(counts, 1)


@dataclass(frozen=True, eq=False)
class ProxyMoments(Record):
    sums: Array  # (columns,)
    products: Array  # a triangle, about each site's own means
    counts: Array  # a triangle: the rows that have both, for each pair of the distinct gaps and −1


class ProxyQuery(SummedQuery[PeerGroup, ProxyMoments]):
    name = "proxies"
    sends = (
        "Sums and summed cross-products of the covariates about this site's means, as ranks and "
        "with extreme values pulled in. Rare levels, the outcome and the arm are left out."
    )
    max_rounds = 1
    request = PeerGroup
    reply = ProxyMoments

    def label(self, request: PeerGroup) -> bytes:
        return self.name.encode() + b"\0" + request.kernels.digest + request.own.tobytes()

    def reply_shapes(self, study: Study, request: PeerGroup) -> Shapes:
        chosen = ProxyColumns(study, request)
        size, gaps = len(chosen.columns), len(np.union1d(-1, chosen.gaps))
        return {
            "sums": (size,),
            "products": (triangle_size(size),),
            "counts": (triangle_size(gaps),),
        }

    def compute(self, rows: Rows, request: PeerGroup) -> ProxyMoments:
        chosen = ProxyColumns(rows.study, request)
        sums, means = _site_means(rows, request, chosen)

        def work(index: int) -> tuple[Array, ...]:
            values = prepared(rows, request.kernels.layout, index).values
            centred = (values[:, chosen.columns] - means) * present(values, chosen.gaps)
            seen = present(values, np.union1d(-1, chosen.gaps)).astype(float)
            return triangle(centred.T @ centred), triangle(seen.T @ seen)

        found = [sums, *rows.total(work, LENDING_CHUNKS)]
        return ProxyMoments(*(each * speaks(rows, request) for each in found))


PROXIES = ProxyQuery()


@dataclass(frozen=True, eq=False)
class MeasuredGroup(Checked):
    """A peer group's measured models, with the study's measurement model. A run has only one."""

    final: FinalFit
    measurement: Measurement
    pairs: Array  # (proxies, proxies): how many rows of the study have both

    @property
    def group(self) -> PeerGroup:
        return self.final.group

    @cached_property
    def terms(self) -> tuple[Terms, Array]:
        """The measured models' terms that hold no proxy, and their places among the candidates."""
        pool, inputs = self.final.state.pool, self.group.kernels.layout.inputs
        every = pool.candidates.terms.each
        found: dict[Term, int] = {}
        for at in np.concatenate([each.terms for each in self.final.posteriors]):
            used = inputs.covariate[[factor.input for factor in every[at].factors]]
            if not every[at].part and not np.isin(used, self.measurement.proxies).any():
                found.setdefault(every[at], at)
        kept = list(found)[: self._room // 2]
        return Terms.of(kept), np.array([found[term] for term in kept], np.int64)

    @cached_property
    def _budget(self) -> int:
        """The most weights that every member with rows to lend may send a gradient for."""
        roster, members = self.group.roster, self.group.members
        found = [
            budgets(roster, members, model)[learning_rows(roster, members, model) > 0]
            for model in (OUTCOME, PROPENSITY)
        ]
        return int(min(each.min() if len(each) else 0 for each in found))

    @property
    def lends(self) -> bool:
        """Whether the members share the regressions' weights. If not, each fits its own at home."""
        enough = self._budget >= OUTCOME_TERMS * self.measurement.dimension
        return self.group.clearance is not None and enough

    @property
    def _room(self) -> int:
        return max(self._budget - OUTCOME_TERMS * self.measurement.dimension, 0)

    @property
    def direct(self) -> int:
        """How many of the measurement's direct columns the regressions have, before the terms."""
        return min(self._room - len(self.terms[0]), len(self.measurement.direct))

    def priors(self) -> list[tuple[Array, Array]]:
        """The arguments of the treatment's `NewtonFit`, and of the outcome's.

        A slope in z may be as large as the target's SD, and a bend a third of that.
        """
        inputs, measurement = self.group.kernels.layout.inputs, self.measurement
        blocks = inputs.covariate[
            inputs.owner[measurement.columns[measurement.direct[: self.direct]]]
        ]
        k, blocks = measurement.dimension, np.append(blocks, -1 - self.terms[1])
        return [(np.ones(k), blocks), (np.repeat([1, 0.1, 0.1], k), blocks)]

    def check(self, site: Witness) -> None:
        study, measurement = site.rows.study, self.measurement
        measurement.check(len(self.group.kernels.layout.inputs.owner), len(study.covariates))
        chosen, proxies = ProxyColumns(study, self.group), len(measurement.proxies)
        given = measurement.columns, measurement.column_gaps, measurement.gaps
        allowed = chosen.columns, chosen.gaps, chosen.gap_of[measurement.proxies]
        expect(all(map(np.array_equal, given, allowed)), "a sum would be over a small cell")
        expect(measurement.dimension <= chosen.most_dimensions, "there are too few rows for each z")
        expect_shape("pairs", self.pairs, proxies, proxies)
        site.commit("measurement model", self.digest)


@dataclass(frozen=True, eq=False)
class MeasurementError(Record):
    covariance: Array  # a triangle: that of the triangle of V


class MeasurementErrorQuery(SummedQuery[MeasuredGroup, MeasurementError]):
    name = "proxy_error"
    sends = (
        "How much chance could change what the proxies leave unknown: one sum of squares for one "
        "hidden confounder, and a few for several. The outcome and the arm are left out."
    )
    max_rounds = 1
    request = MeasuredGroup
    reply = MeasurementError

    def label(self, request: MeasuredGroup) -> bytes:
        common = PROXIES.label(request.group) + request.measurement.digest + request.pairs.tobytes()
        return self.name.encode() + b"\0" + common

    def reply_shapes(self, study: Study, request: MeasuredGroup) -> Shapes:
        return {"covariance": (triangle_size(triangle_size(request.measurement.dimension)),)}

    def compute(self, rows: Rows, request: MeasuredGroup) -> MeasurementError:
        group = request.group
        means = _site_means(rows, group, ProxyColumns(rows.study, group))[1]

        def work(index: int) -> tuple[Array, ...]:
            chunk = prepared(rows, group.kernels.layout, index)
            moves = request.measurement.influence(chunk.values, means, request.pairs)
            moves = rows.unit_sums(chunk.at, moves)
            return (triangle(moves.T @ moves),)

        # Times the rows, so that the fixed point of a total keeps its digits.
        scale = group.roster.rows.sum() * speaks(rows, group)
        return MeasurementError(rows.total(work, LENDING_CHUNKS)[0] * scale)


PROXY_ERROR = MeasurementErrorQuery()
