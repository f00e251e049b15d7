"""Population: all that the target site sends. It is in no total, and reads only covariates.

It cannot check how the coordinator's model was made. So it pulls in, by its own rows, any value
that would let a few patients stand out of a mean.
"""

from dataclasses import dataclass, replace

import numpy as np

from causalrff.common.kernels.inputs import MISSING, level_counts
from causalrff.common.models.design import Design
from causalrff.common.models.fitted import PosteriorModel
from causalrff.common.privacy.cells import (
    LEAST_MIN_CELL,
    ROWS_PER_WEIGHT,
    blurred,
    coded,
    pulled_in,
)
from causalrff.common.queries.base import Checked, OwnQuery, Witness
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.transport.filling import filled
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole, triangle
from causalrff.common.study.plan import Study

LEAST_ROWS = 20  # with fewer, pulling in `min_cell` from each end would leave little of a mean


def matched_columns(design: Design) -> Array:
    """Which of a `design`'s standardised inputs are matched: all but marks of missing values."""
    standardiser = design.standardiser
    return np.flatnonzero(
        design.inputs.code[standardiser.columns[: standardiser.inputs]] != MISSING
    )


@dataclass(frozen=True, eq=False)
class CommonModel(Checked):
    """The one outcome model that the target and the other sites all predict from."""

    model: PosteriorModel  # of one site

    def outcomes(self, study: Study, covariates: Array) -> Array:
        """(rows, arms): the mean outcomes of a `study`'s patients with these `covariates`."""
        found = self.model.predict(study, covariates, 0)
        return np.column_stack([found.outcome_control, found.outcome_treated])

    def check(self, site: Witness) -> None:
        self.model.check(site.rows.study, 1)
        design = self.model.design
        inputs = design.standardiser.columns[matched_columns(design)]
        distinct = set(
            zip(design.inputs.covariate[inputs], design.inputs.code[inputs], strict=True)
        )
        expect(len(distinct) == len(inputs), "two columns could be subtracted")
        site.commit("common model", self.digest)


@dataclass(frozen=True, eq=False)
class PopulationRequest(Record):
    common: CommonModel
    unseen: Array  # (levels, 2): the covariate and code of each that nobody in the study has


@dataclass(frozen=True, eq=False)
class Population(Record):
    rows: Array  # ()
    missing: Array  # (covariates,), coded
    outside: Array  # (): how many have a value or a level beyond what the study saw, `blurred`
    means: Array  # (matched columns,), with gaps `filled`
    sent: Array  # (matched columns,): 1 for each mean that enough rows are behind
    outcomes: Array  # (arms,): the means of the model's outcomes
    covariance: Array  # a triangle: that of those means


class PopulationQuery(OwnQuery[PopulationRequest, Population]):
    name = "population"
    sends = (
        "From the target site alone: its number of patients, how many lack each covariate or are "
        "beyond what the study saw, each covariate's mean with secret weights, and the mean and "
        "covariance of the model's outcomes. Extreme values and rare levels are pulled in."
    )
    max_rounds = 1
    request = PopulationRequest
    reply = Population

    def check_request(self, study: Study, request: PopulationRequest) -> None:
        levels = level_counts(study)
        expect_whole("unseen", request.unseen, 0, 2**20, range(levels.sum() + 1), 2)
        expect(np.all(request.unseen[:, 0] < len(levels)), "a level is out of range")

    def reply_shapes(self, study: Study, request: PopulationRequest) -> Shapes:
        columns, arms = matched_columns(request.common.model.design).shape, len(study.arms)
        shapes: Shapes = {"rows": (), "missing": (len(study.covariates),), "outside": ()}
        shapes |= {"means": columns, "sent": columns}
        return shapes | {"outcomes": (arms,), "covariance": (arms * (arms + 1) // 2,)}

    def compute(self, rows: Rows, request: PopulationRequest) -> Population:
        study, design = rows.study, request.common.model.design
        min_cell, columns = max(rows.min_cell, LEAST_MIN_CELL), matched_columns(design)
        empty = Population(**{k: np.zeros(v) for k, v in self.reply_shapes(study, request).items()})
        if rows.count < max(LEAST_ROWS, 2 * min_cell):
            return empty
        owners = design.inputs.covariate[design.standardiser.columns[columns]]

        def inputs(covariates: Array) -> Array:
            return design.standardiser(design.inputs.values(covariates))[:, columns].astype(float)

        def predicted(covariates: Array) -> Array:
            return pulled_in_outcomes(request.common.outcomes(study, covariates), min_cell)

        def work(index: int) -> tuple[Array, ...]:
            chunk, random = rows.chunk(index), rows.random("donors", index)
            given = design.inputs.without_strays(chunk.covariates)
            values = inputs(given)
            covariates, again = (filled(given, values, owners, min_cell, random) for _ in range(2))
            # Two fillings show what the gaps cost, and the donors' own error grows with the gaps.
            share = np.mean(np.isnan(given) & ~np.isnan(covariates), axis=0).max()
            values, outcomes = inputs(covariates) if share else values, predicted(covariates)
            apart = outcomes - (predicted(again) if share else outcomes)
            doubt = apart.T @ apart / 2 * (1 + 1 / (1 - share))
            totals = np.zeros((2, len(columns)))
            # Secret weights, so that the means give no exact count of a level to subtract from.
            for at, owner in enumerate(owners):
                known = values[~np.isnan(covariates[:, owner]), at]
                if len(known) >= 2 * min_cell:
                    weights = rows.random("population", index, at).uniform(0.5, 1.5, len(known))
                    totals[:, at] = weights @ pulled_in(known, min_cell), weights.sum()
            unseen = chunk.covariates[:, request.unseen[:, 0]] == request.unseen[:, 1]
            outside = design.inputs.are_outside(chunk.covariates) | unseen.any(axis=1)
            units = rows.unit_sums(chunk.at, np.column_stack([np.ones(len(outcomes)), outcomes]))
            return totals, outside.sum(), units.sum(axis=0), units.T @ units, doubt

        totals, outside, sums, products, doubt = rows.total(work)
        sent = (totals[1] > 0) & (np.arange(len(columns)) < rows.count // ROWS_PER_WEIGHT)
        outcomes = sums[1:] / rows.count
        slopes = np.column_stack([-outcomes, np.eye(len(outcomes))]) / rows.count
        # Nearly all being outside would leave a small count by subtraction.
        outside = np.minimum(blurred(outside, min_cell), rows.count - min_cell)
        return replace(
            empty,
            rows=np.array(float(rows.count)),
            missing=coded(np.isnan(rows.cohort.covariates).sum(axis=0), rows.count, min_cell),
            outside=np.array(outside, float),
            means=sent * totals[0] / np.maximum(totals[1], 1),
            sent=sent * 1.0,
            outcomes=outcomes,
            covariance=triangle(slopes @ products @ slopes.T + doubt / rows.count**2),
        )


def pulled_in_outcomes(outcomes: Array, min_cell: int) -> Array:
    """(rows, arms) `outcomes`, in which no fewer than `min_cell` stand out of an arm or effect."""
    first = pulled_in(outcomes[:, 0], min_cell)
    effects = [pulled_in(each - outcomes[:, 0], min_cell) for each in outcomes.T]
    return np.asarray(first[:, None] + np.column_stack(effects))


POPULATION = PopulationQuery()
