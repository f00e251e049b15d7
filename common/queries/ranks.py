"""Ranks: counts below proposed values, and the inputs that every site derives from them."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.kernels.inputs import Inputs, level_counts, possible_inputs
from causalrff.common.kernels.ranks import RankScale, rank_scale
from causalrff.common.privacy.cells import coarsened, is_small
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.census import Roster
from causalrff.common.queries.rows import LENDING_CHUNKS, Rows
from causalrff.common.queries.survival.intervals import Intervals
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape, expect_whole
from causalrff.common.study.plan import Covariate, Outcome, Study

MOST_EDGES = 1024  # for one column in one round
MOST_KNOTS = 260  # a knot for every 128th of the rows, or two if they are all ties

COVARIATE_SCALES = "covariates' scales"  # what both steps of a blinded study are held to


def ranked_columns(study: Study) -> list[Covariate | Outcome]:
    """The continuous covariates of the `study`, and then its outcome if that is a measurement."""
    found: list[Covariate | Outcome] = [c for c in study.covariates.values() if not c.level_names]
    return found if study.outcome.kind.is_risk else [*found, study.outcome]


def declared_bounds(study: Study) -> Array:
    """(ranked columns, 2): 1 where the `study` gives a column's least or greatest value."""
    pairs = [(column.min is not None, column.max is not None) for column in ranked_columns(study)]
    return np.array(pairs, np.int64).reshape(-1, 2)


@dataclass(frozen=True, eq=False)
class RankRequest(Checked):
    roster: Roster
    sizes: Array  # (ranked columns,): how many edges each has
    edges: Array  # each column's in turn, rising

    def by_column(self, flat: Array) -> list[Array]:
        """A `flat` array with one entry for each edge, as one piece for each column."""
        return np.split(flat, np.cumsum(self.sizes))[:-1]

    def check(self, site: Witness) -> None:
        expect_whole("sizes", self.sizes, 0, MOST_EDGES, len(ranked_columns(site.rows.study)))
        expect_shape("edges", self.edges, int(self.sizes.sum()))
        rising = all(np.all(edges[1:] > edges[:-1]) for edges in self.by_column(self.edges))
        expect(rising, "the edges do not rise")


@dataclass(frozen=True, eq=False)
class RankCounts(Record):
    below: Array  # one for each edge
    present: Array  # (ranked columns,)


class RankQuery(SummedQuery[RankRequest, RankCounts]):
    name = "ranks"
    sends = (
        "For each continuous covariate, and for an outcome that is a measurement, how many "
        "patients are below each of some round values. In a study of one site, the counts are "
        "rounded to multiples of min_cell."
    )
    max_rounds = 10
    request = RankRequest
    reply = RankCounts
    encoding = WHOLE

    def reply_shapes(self, study: Study, request: RankRequest) -> Shapes:
        return {"below": request.edges.shape, "present": request.sizes.shape}

    def compute(self, rows: Rows, request: RankRequest) -> RankCounts:
        rows.enter(self.name)
        ordered = rows.cached("sorted", lambda: _sorted_columns(rows), always=True)
        step = request.roster.min_cell if len(rows.study.sites) == 1 else 0
        below, present = [np.zeros(0, np.int64)], []
        for column, edges in zip(ordered, request.by_column(request.edges), strict=True):
            counts = np.searchsorted(column, np.append(edges, np.inf))
            running, total = coarsened(counts[:-1], int(counts[-1]), step)
            below.append(running)
            present.append(total)
        return RankCounts(np.concatenate(below), np.array(present, np.int64))


def _sorted_columns(rows: Rows) -> Array:
    chunk = rows.take(rows.leading(LENDING_CHUNKS))
    columns = chunk.covariates.T[level_counts(rows.study) == 0]
    if not rows.study.outcome.kind.is_risk:
        columns = np.vstack([columns, chunk.outcome])
    return np.sort(columns, axis=1)


RANKS = RankQuery()


@dataclass(frozen=True, eq=False)
class Layout(Checked):
    """The models' inputs. Sites derive each scale from counts that they can prove true.

    So no coordinator can choose a scale on which one patient stands out.
    """

    knots: RankRequest
    counts: RankCounts
    receipts: Array  # (sites,)
    levels: Array  # (covariates,): `level_counts`
    declared: Array  # `declared_bounds`
    columns: Array  # which of the `possible_inputs` are used
    intervals: Intervals | None = None  # for a survival outcome

    @property
    def roster(self) -> Roster:
        return self.knots.roster

    @property
    def timed(self) -> Intervals:
        """Those of a survival outcome."""
        assert self.intervals
        return self.intervals

    @cached_property
    def scales(self) -> tuple[RankScale, ...]:
        """One for each of the `ranked_columns`."""
        request, counts = self.knots, self.counts
        knots, below = request.by_column(request.edges), request.by_column(counts.below)
        return tuple(map(rank_scale, knots, below, counts.present.tolist(), self.declared))

    @cached_property
    def inputs(self) -> Inputs:
        ranked = np.flatnonzero(self.levels == 0)
        every = Inputs(*possible_inputs(self.levels), ranked, self.scales[: len(ranked)])
        return every.subset(self.columns)

    @property
    def outcome_scale(self) -> RankScale | None:
        """That of an outcome that is a measurement."""
        return self.scales[-1] if len(self.scales) > len(self.inputs.scales) else None

    def check(self, site: Witness) -> None:
        study, request = site.rows.study, self.knots
        planned = (self.levels, level_counts(study)), (self.declared, declared_bounds(study))
        expect(all(a.dtype == b.dtype and np.array_equal(a, b) for a, b in planned), "not the plan")
        expect(bool(self.intervals) == study.outcome.kind.is_timed, "not the plan")
        possible = len(possible_inputs(self.levels)[0])
        expect_whole("columns", self.columns, 0, possible - 1, range(possible + 1))
        expect(np.all(np.diff(self.columns) > 0), "the columns do not rise")
        expect(np.all(request.sizes <= MOST_KNOTS), "there are too many knots")
        site.confirm(RANKS, request, self.counts, self.receipts)
        for below, rows in zip(
            request.by_column(self.counts.below), self.counts.present, strict=True
        ):
            between = np.diff(below, prepend=0, append=rows)
            few = len(below) and is_small(between, self.roster.min_cell).any()
            expect(not few, "two knots have few patients between them")
        site.commit("inputs", self.digest)
        if study.blinded:
            # Sums that two steps pulled in to other limits would differ by a few extreme values.
            knots = request.by_column(request.edges)[: len(self.inputs.scales)]
            sizes = request.sizes[: len(knots)]
            scales = b"".join(each.tobytes() for each in (sizes, *knots, self.columns))
            site.commit(COVARIATE_SCALES, hashlib.sha256(scales).digest())
