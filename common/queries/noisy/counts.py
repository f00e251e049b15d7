"""Each row's contribution to the queries that count and describe the patients."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from causalrff.common.kernels.inputs import Inputs, level_counts
from causalrff.common.privacy.exact import MOST_TERMS
from causalrff.common.queries.base import AnyQuery, Unasked
from causalrff.common.queries.census import CENSUS, Roster, SiteCensus
from causalrff.common.queries.describe import DESCRIBE, Moments
from causalrff.common.queries.latent.proxies import PROXIES
from causalrff.common.queries.noisy.base import BareRows, Contributions, NoisyQuery
from causalrff.common.queries.ranks import RANKS, RankRequest, ranked_columns
from causalrff.common.queries.survival.life_table import LIFE_TABLE, MOST_INTERVALS, Cuts, LifeTable
from causalrff.common.queries.tally import TALLY, Tally
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape, expect_whole
from causalrff.common.study.cohort import CAUSES
from causalrff.common.study.plan import Study

MOST_EDGES = 100  # of one column, which bounds the memory that a request can take


class NoisyCensus(NoisyQuery[Unasked, SiteCensus]):
    plain, request, reply, max_rounds = CENSUS, Unasked, SiteCensus, 1
    sends = "The number of patients in each arm, and how many of them lack the outcome."
    weights = {"arms": 2, "missing_outcomes": 1}  # the policy and every later scale use the first

    def contributions(self, study: Study, patients: BareRows, request: Unasked) -> Contributions:
        in_arm = patients.in_arm(study)
        return {"arms": (in_arm,), "missing_outcomes": (np.isnan(patients.outcome), in_arm)}


class NoisyTally(NoisyQuery[Roster, Tally]):
    """The covariates' counts are over the root of their number."""

    plain, request, reply, max_rounds = TALLY, Roster, Tally, 1
    sends, weights = TALLY.sends, {"covariates": 2, "outcome": 1}  # the first has more cells

    def contributions(self, study: Study, patients: BareRows, request: Roster) -> Contributions:
        def classes(column: Array, levels: int, size: int) -> Array:
            codes = np.where(np.isnan(column), size, column if levels else 0)
            return np.asarray(np.equal.outer(codes, np.arange(size + 1)))

        columns = zip(patients.covariates.T, level_counts(study), strict=True)
        levels = np.hstack([classes(column, count, max(count, 1)) for column, count in columns])
        outcome = classes(patients.outcome, study.outcome.kind.is_risk, 2)
        in_arm = patients.in_arm(study)
        return {"covariates": (levels, in_arm), "outcome": (outcome, in_arm)}


class NoisyLifeTable(NoisyQuery[Cuts, LifeTable]):
    plain, request, reply, max_rounds = LIFE_TABLE, Cuts, LifeTable, 1
    sends = (
        "For each arm and interval, how many had the event or a competing one, or were censored."
    )
    weights = {"exits": 1}

    def contributions(self, study: Study, patients: BareRows, request: Cuts) -> Contributions:
        expect_shape("times", request.times, range(1, MOST_INTERVALS + 1))
        time, ending = patients.follow_up
        last = np.sum(time[:, None] > request.ends[:-1], axis=1)
        cells = np.equal.outer(ending, CAUSES)[:, :, None] & patients.in_arm(study)[:, None]
        return {"exits": (cells.reshape(len(time), -1), np.eye(len(request.ends))[last])}


@dataclass(frozen=True, eq=False)
class Bins(Record):
    counts: Array  # each column's bins in turn, over the root of the number of columns


class NoisyRanks(NoisyQuery[RankRequest, Bins]):
    """A row is in one bin of a column, where it would be below many edges."""

    plain, request, reply = RANKS, RankRequest, Bins
    max_rounds = 4  # one to find a column, two to close in on a tie, and one to count the knots
    sends = "For each measurement, how many patients lie between each of some values and the next."
    weights = {"counts": 1}

    def reply_shapes(self, study: Study, request: RankRequest) -> Shapes:
        return {"counts": (request.edges.size + request.sizes.size,)}

    def contributions(
        self, study: Study, patients: BareRows, request: RankRequest
    ) -> Contributions:
        expect_whole("sizes", request.sizes, 0, MOST_EDGES, len(ranked_columns(study)))
        expect_shape("edges", request.edges, int(request.sizes.sum()))
        columns = [*patients.covariates.T[level_counts(study) == 0], patients.outcome]
        bins = [
            np.eye(len(edges) + 1)[np.sum(column[:, None] >= edges, 1)] * ~np.isnan(column)[:, None]
            for column, edges in zip(columns, request.by_column(request.edges), strict=False)
        ]
        return {"counts": (np.hstack(bins) / math.sqrt(len(bins)),)}


def checked_values(inputs: Inputs, patients: BareRows) -> Array:
    """The `patients`' values of some `inputs`, if no row's can depend on its place or the last."""
    flat = all(each.ndim < 2 and each.size <= MOST_TERMS for each in inputs.arrays().values())
    sound = (  # by comparing, since a difference of integers can wrap round
        np.all(s.values[1:] >= s.values[:-1]) and s.mean.ndim == s.sd.ndim == 0
        for s in inputs.scales
    )
    expect(flat and all(sound), "a scale is wrong")
    return inputs.values(patients.covariates)


@dataclass(frozen=True, eq=False)
class MomentRequest(Record):
    inputs: Inputs
    centre: Array  # (columns,): for a 1, and `Inputs.values` or else the inputs, arm and outcome
    scale: Array  # (columns,)


class NoisyDescribe(NoisyQuery[MomentRequest, Moments]):
    """The reply has the whole square, in which the noise on each pair can be averaged."""

    plain: ClassVar[AnyQuery] = DESCRIBE
    request, reply, max_rounds = MomentRequest, Moments, 1
    sends, weights = "Sums and summed cross-products of the covariates.", {"products": 1}

    def reply_shapes(self, study: Study, request: MomentRequest) -> Shapes:
        return {"products": (request.centre.size,) * 2}

    def contributions(
        self, study: Study, patients: BareRows, request: MomentRequest
    ) -> Contributions:
        values, more = checked_values(request.inputs, patients), []
        if self.plain is PROXIES:
            values, more = values[:, : request.inputs.size], [patients.treatment, patients.outcome]
        columns = np.column_stack([np.ones(len(values)), values, *more])
        for name in ("centre", "scale"):
            expect_shape(name, getattr(request, name), columns.shape[1])
        # A row that lacks its outcome is left out, as it is from a plain regression.
        columns = (columns - request.centre) / request.scale + 0 * columns[:, -1:]
        return {"products": (columns, columns)}


class NoisyProxies(NoisyDescribe):
    plain, sends = PROXIES, "Summed cross-products of the covariates, the arm and the outcome."
