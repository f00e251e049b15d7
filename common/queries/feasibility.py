"""Feasibility: how many patients each criterion leaves out, and how many are left."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.privacy.attrition import BY_ARM, NOTHING, allowed_detail
from causalrff.common.privacy.cells import FEW, coded
from causalrff.common.queries.base import Checked, OwnQuery, Witness
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole
from causalrff.common.study.limits import MAX_FILE_ROWS
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class CriteriaOrder(Checked):
    """The order in which the analyst wrote the criteria. It is no part of a plan's hash."""

    places: Array  # (criteria,): in `Study.eligibility`

    def check(self, site: Witness) -> None:
        criteria = len(site.rows.study.eligibility)
        expect_whole("places", self.places, 0, criteria - 1, criteria)
        expect(len(set(self.places.tolist())) == criteria, "a criterion is there twice")
        # Counts in two orders would differ by the few patients who fail two criteria.
        site.commit_for_plan("order of criteria", self.digest)


@dataclass(frozen=True, eq=False)
class Attrition(Record):
    """The steps are the criteria in order, and then a missing treatment. `FEW` is withheld."""

    excluded: Array  # (steps,)
    excluded_by_arm: Array  # (steps, arms). Any others have no arm.
    eligible: Array  # (arms,)


def attrition_shapes(study: Study) -> Shapes:
    """Those of an `Attrition` in this `study`."""
    steps, arms = len(study.eligibility) + 1, len(study.arms)
    return {"excluded": (steps,), "excluded_by_arm": (steps, arms), "eligible": (arms,)}


class FeasibilityQuery(OwnQuery[CriteriaOrder, Attrition]):
    name = "feasibility"
    sends = (
        "Only if the analyst asks whether the study is feasible: for each arm, how many patients "
        "each criterion leaves out, and how many are left. A count under min_cell is withheld, "
        "and so is any from which one could be worked out."
    )
    max_rounds = 1
    request = CriteriaOrder
    reply = Attrition

    def reply_shapes(self, study: Study, request: CriteriaOrder) -> Shapes:
        return attrition_shapes(study)

    def check_reply(self, study: Study, request: CriteriaOrder, reply: Attrition) -> None:
        super().check_reply(study, request, reply)
        for name, array in reply.arrays().items():
            expect_whole(name, array, FEW, MAX_FILE_ROWS, *array.shape)

    def compute(self, rows: Rows, request: CriteriaOrder) -> Attrition:
        criteria, arms = len(request.places), len(rows.arms)
        table = np.zeros((criteria + 1, criteria + 1, arms + 1), np.int64)
        if rows.cohort.left_out is not None:
            kinds, counts = np.unique(rows.cohort.left_out, axis=0, return_counts=True)
            # Whoever meets every criterion is left out at the last step.
            failed = np.unpackbits(kinds[:, 1:], axis=1, count=criteria + 1)
            failed[:, -1] = 1
            in_order = failed[:, [*request.places, criteria]]
            np.add.at(table, (failed.argmax(axis=1), in_order.argmax(axis=1), kinds[:, 0]), counts)
        detail, by_arm = allowed_detail(table, rows.min_cell), table.sum(axis=0)
        return Attrition(
            np.where(detail == NOTHING, FEW, by_arm.sum(axis=1)),
            np.where(detail[:, None] == BY_ARM, by_arm[:, :arms], FEW),
            coded(rows.arms, 0, rows.min_cell),
        )


FEASIBILITY = FeasibilityQuery()
