"""Tilt: the other sites weight their patients by exp(λ·x), until they look like the target's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.estimands.scores import EVERYBODY
from causalrff.common.kernels.inputs import MISSING
from causalrff.common.models.nuisance import RECORDED
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.lending import budgets, prepared
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.scoring.score import ScoreRequest, Scoring
from causalrff.common.queries.transport.population import CommonModel, pulled_in_outcomes
from causalrff.common.records import (
    Array,
    Record,
    Shapes,
    expect,
    expect_shape,
    nested_shapes,
    triangle,
    zeros,
)
from causalrff.common.study.plan import Study

# Of the log weights. At this, normal covariates leave the weights one effective row in fifty.
LARGEST_SD = 2.0
_RIDGE = 0.02  # of each column's variance, so that no direction is free of that bound


@dataclass(frozen=True, eq=False)
class Tilt(Checked):
    scoring: Scoring
    slopes: Array  # (columns,): λ

    @staticmethod
    def columns(scoring: Scoring) -> Array:
        """The `matched_columns` under a `scoring`, as far as there are three rows for each."""
        standardiser, layout = scoring.basis.standardiser, scoring.basis.layout
        codes = layout.inputs.code[standardiser.columns[: standardiser.inputs]]
        covered = budgets(layout.roster, layout.roster.everybody, RECORDED).min()
        return np.flatnonzero(codes != MISSING)[:covered]

    @cached_property
    def covariance(self) -> Array:
        """That of the columns over the whole study, with a ridge."""
        at = self.columns(self.scoring)
        found = self.scoring.basis.covariance[np.ix_(at, at)]
        sizes, directions = np.linalg.eigh(found)  # products that were not sent can spoil it
        found = (directions * np.maximum(sizes, 0)) @ directions.T
        return np.asarray(found + np.diag(_RIDGE * np.diag(found) + 1e-9))

    def weighted(self, rows: Rows, index: int) -> tuple[Array, Array]:
        """The weights of chunk `index` of a site's `rows`, and its columns.

        The largest are pulled in until `min_cell` patients with an outcome share them in each arm.
        """
        basis = self.scoring.basis
        chunk, min_cell = prepared(rows, basis.layout, index), basis.layout.roster.min_cell
        columns = basis.standardiser(chunk.values)[:, self.columns(self.scoring)].astype(float)
        logs, known = columns @ self.slopes, ~np.isnan(rows.cohort.outcome[chunk.at])
        by_arm = (np.sort(logs[known & (chunk.arm == arm)]) for arm in range(len(rows.arms)))
        highest = min((each[-min_cell:][0] for each in by_arm if len(each)), default=0)
        return np.exp(np.minimum(logs, min(highest, 5 * LARGEST_SD))), columns

    def check(self, site: Witness) -> None:
        expect_shape("slopes", self.slopes, len(self.columns(self.scoring)))
        variance = self.slopes @ self.covariance @ self.slopes
        expect(variance <= 1.001 * LARGEST_SD**2, "the weights would rest on a few patients")


@dataclass(frozen=True, eq=False)
class TiltSums(Record):
    weights: Array  # (2,): their sum, and that of their squares
    columns: Array  # (columns,), weighted


class TiltQuery(SummedQuery[Tilt, TiltSums]):
    name = "tilt"
    sends = (
        "Sums of the covariates, with smooth weights that make the patients like the target's. "
        "The largest weight is shared by min_cell patients of each arm."
    )
    max_rounds = 8
    request = Tilt
    reply = TiltSums
    encoding = WIDE

    def reply_shapes(self, study: Study, request: Tilt) -> Shapes:
        return {"weights": (2,), "columns": request.slopes.shape}

    def compute(self, rows: Rows, request: Tilt) -> TiltSums:
        def work(index: int) -> tuple[Array, ...]:
            weights, columns = request.weighted(rows, index)
            return np.array([weights.sum(), weights @ weights]), weights @ columns

        compared = request.scoring.roles.compared[rows.place]
        return TiltSums(*(each * compared for each in rows.total(work)))


TILT = TiltQuery()


@dataclass(frozen=True, eq=False)
class CorrectionRequest(Record):
    tilt: Tilt
    common: CommonModel
    final: FinalFit  # the site's own group's


@dataclass(frozen=True, eq=False)
class CorrectionSums(Record):
    """Weighted. Where the total has few events, only the differences between the arms are kept."""

    residuals: ScoreMoments  # of the doubly robust scores, less the common model's outcomes
    bias: Array  # (arms,): summed `bias_bounds`


class CorrectionQuery(SummedQuery[CorrectionRequest, CorrectionSums]):
    name = "correction"
    sends = (
        "With those weights: sums and summed products of the doubly robust scores, less the "
        "model's outcomes. If the study has few events, only their differences."
    )
    max_rounds = 1
    request = CorrectionRequest
    reply = CorrectionSums
    encoding = WIDE

    def label(self, request: CorrectionRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        return self.name.encode() + b"\0" + request.tilt.digest + request.common.digest

    def reply_shapes(self, study: Study, request: CorrectionRequest) -> Shapes:
        arms = len(study.arms)
        return nested_shapes(residuals=ScoreMoments.shapes(arms), bias=(arms,))

    def compute(self, rows: Rows, request: CorrectionRequest) -> CorrectionSums:
        scoring = request.tilt.scoring
        if not scoring.roles.compared[rows.place]:
            return zeros(CorrectionSums, self.reply_shapes(rows.study, request))
        site = ScoreRequest(scoring, request.final).at_home(rows)[0]
        origin, unit = outcome_units(site.layout)

        def work(index: int) -> tuple[Array, ...]:
            chunk, weights = site.chunk(index), request.tilt.weighted(rows, index)[0][:, None]
            outcomes = request.common.outcomes(rows.study, chunk.plain.covariates)
            scores = EVERYBODY.scores(chunk.adjusted)
            common = (pulled_in_outcomes(outcomes, site.layout.roster.min_cell) - origin) / unit
            units = site.unit_sums(
                chunk.at, weights * np.hstack([scores.weight, scores.value - common])
            )
            bias = weights * EVERYBODY.bias_bounds(chunk.adjusted, chunk.errors)
            return units.sum(axis=0), triangle(units.T @ units), bias.sum(axis=0)

        sums, products, bias = rows.total(work)
        found = ScoreMoments(sums, products).centred(site.units)
        return CorrectionSums(found.differences() if scoring.roles.total_guarded else found, bias)


CORRECTION = CorrectionQuery()
