"""The intervals of time that sums may use. Each site can prove that none holds a few patients.

Told the total counts, with proof, each site votes against enough cuts that no arm has a few events,
or a few patients leaving, in any interval: in the total, or in the total without its own patients.
Joining intervals makes no count small, so one vote satisfies every site.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.models.hazards import log_levels, rates, widths
from causalrff.common.privacy.cells import is_small
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.survival.life_table import (
    LIFE_TABLE,
    Cuts,
    LifeTable,
    counted_sites,
    exits,
)
from causalrff.common.queries.votes import Votes
from causalrff.common.records import Array, Shapes, expect, expect_whole
from causalrff.common.study.cohort import EVENT
from causalrff.common.study.plan import Study

_LARGEST_UPLIFT = 5.0  # past it, a few sites would stand for too many, and the model must do so


@dataclass(frozen=True, eq=False)
class IntervalClaim(Checked):
    cuts: Cuts
    total: LifeTable
    receipts: Array

    def cells(self, rows: Rows) -> Array:
        """(cells, intervals): the counts that must not be small, for the site with these `rows`."""
        views = np.array([exits(rows, self.cuts.ends)])
        if not self.cuts.roster.shares_no_arm[rows.place]:
            own = LIFE_TABLE.compute(rows, self.cuts).exits
            views = np.array([self.total.exits, self.total.exits - own])
        return np.array([views[:, EVENT], views.sum(axis=1)]).reshape(-1, len(self.cuts.times))

    def check(self, site: Witness) -> None:
        site.confirm(LIFE_TABLE, self.cuts, self.total, self.receipts)


class MergeQuery(SummedQuery[IntervalClaim, Votes]):
    name = "merge"
    sends = (
        "Which intervals of time must be joined, because few patients have the event or leave in "
        "them. The total shows only that some site said so."
    )
    max_rounds = 1
    request = IntervalClaim
    reply = Votes
    encoding = WHOLE

    def reply_shapes(self, study: Study, request: IntervalClaim) -> Shapes:
        return {"against": request.cuts.times.shape}

    def compute(self, rows: Rows, request: IntervalClaim) -> Votes:
        running, before = np.cumsum(request.cells(rows), axis=1).T, 0
        against = np.zeros(len(running), bool)
        for at, counts in enumerate(running[:-1]):
            sides = [counts - before, running[-1] - counts]
            against[at] = is_small(sides, request.cuts.roster.min_cell).any()
            before = before if against[at] else counts
        return Votes.cast(rows, request.digest, against)


MERGE = MergeQuery()


@dataclass(frozen=True, eq=False)
class Intervals(Checked):
    """What the vote left. A single interval may hold few events, which are then guarded."""

    claim: IntervalClaim
    kept: Array  # which of the claim's cuts remain

    @cached_property
    def cuts(self) -> Cuts:
        return Cuts(self.claim.cuts.roster, self.claim.cuts.times[self.kept])

    @cached_property
    def table(self) -> LifeTable:
        total, width = self.claim.total, widths(self.claim.cuts.ends)
        reached = self._joined(total.reached * width) / self._joined(width)
        return LifeTable(total.rows, self._joined(total.exits), reached)

    @cached_property
    def exposure(self) -> Array:
        """(arms, intervals), if those who leave do so halfway through."""
        at_risk = self.claim.total.at_risk
        return self._joined((at_risk[:, 1:] + at_risk[:, :-1]) / 2 * widths(self.claim.cuts.ends))

    @cached_property
    def shapes(self) -> Array:
        """(causes, arms, intervals): crude levels, without the arms' difference in overall rate.

        That difference is left to the models, whose posterior then says how well it is known.
        """
        found = []
        for counts in self.table.exits:
            own = np.exp(
                [log_levels(*each).mean for each in zip(counts, self.exposure, strict=True)]
            )
            pooled = np.exp(log_levels(counts.sum(axis=0), self.exposure.sum(axis=0)).mean)
            weights = self.exposure + 1e-9
            found.append(own * (weights @ pooled / np.sum(weights * own, axis=1))[:, None])
        return np.array(found)

    @cached_property
    def uplift(self) -> Array:
        """(arms, intervals): the weight by which sites stand for any whose follow-up has ended."""
        roster = self.cuts.roster
        rows = (roster.rows * counted_sites(roster)) @ (roster.arms > 0)
        return np.asarray(np.clip(rates(rows[:, None], self.table.reached), 1, _LARGEST_UPLIFT))

    def arm_rates(self, cause: int) -> Array:
        """(arms,): the factors on the `shapes` of a `cause` that give each arm's own count."""
        expected = np.sum(self.shapes[cause] * self.exposure, axis=1)
        # One more event on each side keeps an arm without any from a rate of zero.
        return np.asarray((self.table.exits[cause].sum(axis=1) + 1) / (expected + 1))

    def share(self, cause: int) -> float:
        """Of the patients, those who leave by this `cause`, kept off 0 and 1."""
        return float((self.table.exits[cause].sum() + 0.5) / (self.table.rows.sum() + 1))

    def check(self, site: Witness) -> None:
        last, roster = len(self.claim.cuts.times) - 1, self.claim.cuts.roster
        expect_whole("kept", self.kept, 0, last, range(1, last + 2))
        expect(np.all(np.diff(self.kept) > 0) and self.kept[-1] == last, "the cuts do not rise")
        few = is_small(self._joined(self.claim.cells(site.rows)), roster.min_cell).any()
        expect(len(self.kept) == 1 or not few, "an interval holds few patients")

    def _joined(self, table: Array) -> Array:
        return np.asarray(np.add.reduceat(table, np.append(0, self.kept[:-1] + 1), axis=-1))
