"""Tally: how many patients of each arm have each level, each missing value and the event."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.inputs import level_counts
from causalrff.common.privacy.cells import ALL_BUT_FEW, FEW, is_small
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.privacy.withholding import withhold
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.census import Roster
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class Tally(Record):
    """A negative count was withheld by a site that `shares_no_arm`."""

    covariates: Array  # (possible inputs, arms), in the order of `possible_inputs`
    outcome: Array  # (3, arms): no event (or any measurement), the event, and missing


class TallyQuery(SummedQuery[Roster, Tally]):
    name = "tally"
    sends = (
        "For each arm, how many patients have each level of each covariate, lack each covariate, "
        "have the event, and lack the outcome."
    )
    max_rounds = 1
    request = Roster
    reply = Tally
    encoding = WHOLE

    def reply_shapes(self, study: Study, request: Roster) -> Shapes:
        classes, arms = int(np.sum(np.maximum(level_counts(study), 1) + 1)), len(study.arms)
        return {"covariates": (classes, arms), "outcome": (3, arms)}

    def compute(self, rows: Rows, request: Roster) -> Tally:
        study, cohort = rows.study, rows.cohort
        arm, arms = cohort.treatment.astype(int), len(study.arms)
        silent = request.silent(request.everybody, request.reporting_min_cell)

        def table(column: Array, levels: int, classes: int) -> Array:
            codes = np.where(np.isnan(column), classes, column if levels else 0).astype(int)
            counts = np.bincount(codes * arms + arm, minlength=(classes + 1) * arms).reshape(
                -1, arms
            )
            if not request.shares_no_arm[rows.place]:
                # Otherwise this total, less those that leave the site out, would be its own.
                return np.asarray(counts * ~silent[rows.place])
            shown = np.array(withhold(counts, rows.min_cell).cells, float)
            # Without this, a level that nearly all of an arm have could not be the reference.
            most = is_small(rows.arms - counts, rows.min_cell) & request.across_sites
            hidden = np.where(most & (counts >= rows.min_cell), ALL_BUT_FEW, FEW)
            return np.asarray(np.where(np.isnan(shown), hidden, shown) * (rows.arms > 0), np.int64)

        columns = zip(cohort.covariates.T, level_counts(study), strict=True)
        return Tally(
            np.vstack([table(column, levels, max(levels, 1)) for column, levels in columns]),
            table(cohort.outcome, 2 * study.outcome.kind.is_risk, 2),
        )


TALLY = TallyQuery()
