"""Counts first: which further outcomes have few events, or differ from another in a few rows.

As for the inputs, each site votes against an outcome if such a count is small in the total, or
would be without the site's own patients.
"""

from dataclasses import dataclass

import numpy as np

from causalrff.common.privacy.cells import is_small, veiled
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.further.used import used_rows
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.queries.votes import Votes
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole
from causalrff.common.study.cohort import CENSORED, Cohort
from causalrff.common.study.plan import Outcome, Study

FEW_EVENTS, TOO_ALIKE = OBJECTIONS = 0, 1
_WAYS_TO_DIFFER = 4  # see `_differences`


@dataclass(frozen=True, eq=False)
class OutcomeCounts(Record):
    """Each count is `veiled`."""

    # (further outcomes, 2, arms): those with the event and without. For a measurement, those off
    # the site's commonest value, and then none.
    events: Array
    differences: Array  # (`_pairs`, ways to differ, arms), among the rows that both use

    def __sub__(self, other: "OutcomeCounts") -> "OutcomeCounts":
        return OutcomeCounts(self.events - other.events, self.differences - other.differences)


def _pairs(study: Study) -> list[tuple[int, int]]:
    """Each outcome with each earlier one, where 0 is the plan's own, once that may be used."""
    first = int(study.is_blind)
    return [(a, b) for a in range(1, len(study.further) + 1) for b in range(first, a)]


class OutcomeCellQuery(SummedQuery[ScoreRequest, OutcomeCounts]):
    name = "outcome_cells"
    sends = (
        "For each further outcome and arm, how many patients have the event or lack it, and in how "
        "many each pair of outcomes differ. From min_cell up, a count is hidden by a random "
        "number. A study's only site is not asked."
    )
    max_rounds = 1
    request = ScoreRequest
    reply = OutcomeCounts
    encoding = WHOLE

    def label(self, request: ScoreRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        return self.name.encode() + b"\0" + request.scoring.digest

    def check_request(self, study: Study, request: ScoreRequest) -> None:
        expect(len(study.sites) > 1, "a site's own counts stay at the site")

    def reply_shapes(self, study: Study, request: ScoreRequest) -> Shapes:
        arms, pairs = len(study.arms), len(_pairs(study))
        return {
            "events": (len(study.further), 2, arms),
            "differences": (pairs, _WAYS_TO_DIFFER, arms),
        }

    def compute(self, rows: Rows, request: ScoreRequest) -> OutcomeCounts:
        return rows.latest(self.name, request.digest, lambda: _count(rows, request))


def _count(rows: Rows, request: ScoreRequest) -> OutcomeCounts:
    study, found, arm = rows.study, used_rows(rows, request), rows.cohort.treatment.astype(int)
    plans: list[Outcome] = [study.outcome, *study.further]
    outcomes = list(zip(plans, (rows.cohort, *rows.cohort.further), strict=True))
    used, random = [found.primary, *found.further], rows.random("outcome cells")

    def counted(cells: list[Array], among: Array) -> Array:
        counts = [np.bincount(arm[among][each], minlength=len(rows.arms)) for each in cells]
        return veiled(np.array(counts), request.scoring.roles.min_cell, random)

    events = [
        counted(event_cells(plan, cohort.outcome[among]), among)
        for (plan, cohort), among in zip(outcomes[1:], used[1:], strict=True)
    ]
    differences = [
        counted(_differences(*outcomes[a], *outcomes[b], both := used[a] & used[b]), both)
        for a, b in _pairs(study)
    ]
    shape = len(differences), _WAYS_TO_DIFFER, len(rows.arms)
    return OutcomeCounts(np.array(events), np.array(differences, np.int64).reshape(shape))


def event_cells(plan: Outcome, values: Array) -> list[Array]:
    """Which `values` of the outcome with this `plan` are in each cell of `OutcomeCounts.events`."""
    if plan.kind.is_risk or not len(values):
        return [values == 1, values == 0]
    distinct, counts = np.unique(values, return_counts=True)
    return [values != distinct[counts.argmax()], np.zeros(len(values), bool)]


def _differences(a: Outcome, one: Cohort, b: Outcome, other: Cohort, both: Array) -> list[Array]:
    """In value; in value once the units or the coding are alike; in censoring too; and in time."""
    x, y = one.outcome[both], other.outcome[both]
    recoded = x == y if a.kind.is_risk and b.kind.is_risk else _off_the_line(x, y)
    censored = [
        np.zeros(len(x), bool) if each.ending is None else each.ending[both] == CENSORED
        for each in (one, other)
    ]
    timing = ending = (x != y) | (censored[0] != censored[1])
    if a.horizon and b.horizon:
        timing = ending | ~np.isclose(one.follow_up[0][both], other.follow_up[0][both])
    return [x != y, recoded, ending, timing]


def _off_the_line(x: Array, y: Array) -> Array:
    """The rows that stop `y` from being `x` in other units. Medians find the line despite them."""
    low = np.lexsort((y, x))
    high = low[::-1]
    run, rise = x[high] - x[low], y[high] - y[low]
    if not run.any():
        return np.ones(len(x), bool)
    if not (slope := np.median(rise[run != 0] / run[run != 0])):
        # Any measurement and any rare event lie on a flat line, which does not make them alike.
        return np.asarray((x != np.median(x)) | (y != np.median(y)))
    left = y - slope * x
    return np.asarray(np.abs(left - np.median(left)) > 1e-6 * np.median(np.abs(rise[run != 0])))


OUTCOME_CELLS = OutcomeCellQuery()


@dataclass(frozen=True, eq=False)
class OutcomeClaim(Checked):
    """The total of the counts. There is none for a study's only site."""

    request: ScoreRequest
    total: OutcomeCounts | None
    receipts: Array

    def objections(self, rows: Rows) -> Array:
        """(further outcomes, `OBJECTIONS`): those of the site with these `rows`."""
        own = OUTCOME_CELLS.compute(rows, self.request)
        views = [own] if self.total is None else [self.total, self.total - own]
        min_cell, found = self.request.scoring.roles.min_cell, np.zeros((len(own.events), 2), bool)
        later = np.array([a - 1 for a, _ in _pairs(rows.study)], int)
        for view in views:
            found[:, FEW_EVENTS] |= is_small(view.events, min_cell).any(axis=(1, 2))
            found[later[is_small(view.differences, min_cell).any(axis=(1, 2))], TOO_ALIKE] = True
        return found

    def check(self, site: Witness) -> None:
        expect((self.total is None) == (len(site.rows.study.sites) == 1), "the counts are missing")
        if self.total is not None:
            site.confirm(OUTCOME_CELLS, self.request, self.total, self.receipts)


class OutcomeVoteQuery(SummedQuery[OutcomeClaim, Votes]):
    name = "outcome_vote"
    sends = (
        "For each further outcome, whether it has too few events, or differs from another in too "
        "few patients, to be used in a sum. The total shows only that some site said so."
    )
    max_rounds = 1
    request = OutcomeClaim
    reply = Votes
    encoding = WHOLE

    def label(self, request: OutcomeClaim) -> bytes:
        return self.name.encode() + b"\0" + request.request.scoring.digest

    def reply_shapes(self, study: Study, request: OutcomeClaim) -> Shapes:
        return {"against": (len(study.further) * len(OBJECTIONS),)}

    def compute(self, rows: Rows, request: OutcomeClaim) -> Votes:
        return Votes.cast(rows, self.label(request), request.objections(rows).ravel())


OUTCOME_VOTE = OutcomeVoteQuery()


@dataclass(frozen=True, eq=False)
class ClearedOutcomes(Checked):
    """The outcome of the vote. A site accepts it only if it holds all of the site's objections."""

    claim: OutcomeClaim
    flags: Array  # (further outcomes, `OBJECTIONS`): 1 where no sum may use the outcome

    def check(self, site: Witness) -> None:
        expect_whole("flags", self.flags, 0, 1, len(site.rows.study.further), len(OBJECTIONS))
        ignored = np.any(self.claim.objections(site.rows) > self.flags)
        expect(not ignored, "a sum would be over a small cell")
