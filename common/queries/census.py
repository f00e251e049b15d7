"""Census: a site's size, and the roster of all sites that every later request starts from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.privacy.cells import ALL_BUT_FEW, LEAST_MIN_CELL, coded, is_small
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.base import Checked, OwnQuery, Unasked, Witness
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole
from causalrff.common.study.limits import MAX_FILE_ROWS
from causalrff.common.study.plan import Study

# A site's `few_events`: in some arm, few have the event or few lack it; or else none do.
FEW_EVENTS, NO_EVENTS = 1, 2


@dataclass(frozen=True, eq=False)
class SiteCensus(Record):
    """A small count is replaced by its code (see `coded`)."""

    arms: Array  # (arms,): each one's rows
    missing_outcomes: Array  # (arms,), coded
    few_events: Array  # (): `FEW_EVENTS`, `NO_EVENTS` or 0
    min_cell: Array  # (), from the site's policy
    excluded: Array  # (reasons,), coded


class CensusQuery(OwnQuery[Unasked, SiteCensus]):
    name = "census"
    sends = (
        "The number of patients in each arm, how many of them lack the outcome, how many were left "
        "out for each reason, whether an arm has few events or none, and this site's min_cell. Of "
        "patients who lack the outcome or were left out, a count under min_cell is sent as 'few'."
    )
    max_rounds = 1
    request = Unasked
    reply = SiteCensus

    def reply_shapes(self, study: Study, request: Unasked) -> Shapes:
        arms, reasons = (len(study.arms),), (len(study.exclusion_reasons),)
        shapes = {"arms": arms, "missing_outcomes": arms, "excluded": reasons}
        return shapes | {"few_events": (), "min_cell": ()}

    def check_reply(self, study: Study, request: Unasked, reply: SiteCensus) -> None:
        super().check_reply(study, request, reply)
        for name, array in reply.arrays().items():
            low = ALL_BUT_FEW if name in ("missing_outcomes", "excluded") else 0
            expect_whole(name, array, low, MAX_FILE_ROWS, *array.shape)

    def compute(self, rows: Rows, request: Unasked) -> SiteCensus:
        cohort, arms = rows.cohort, rows.arms
        arm = cohort.treatment.astype(int)
        missing = np.bincount(arm[np.isnan(cohort.outcome)], minlength=len(arms))
        events = np.bincount(arm[cohort.outcome == 1], minlength=len(arms))
        cells = np.array([events, arms - missing - events])[:, arms > 0]
        few = FEW_EVENTS if is_small(cells, rows.min_cell).any() else NO_EVENTS * (not cells.all())
        return SiteCensus(
            arms=arms,
            missing_outcomes=coded(missing, arms, rows.min_cell),
            few_events=np.array(few * rows.study.outcome.kind.is_risk),
            min_cell=np.array(min(rows.min_cell, MAX_FILE_ROWS)),
            excluded=coded(np.array(cohort.excluded), 0, rows.min_cell),
        )


CENSUS = CensusQuery()


@dataclass(frozen=True, eq=False)
class Roster(Checked):
    """Every site's census, but for its exclusions.

    A site can check only its own line. That is enough, because masks cancel only between sites that
    were sent the same roster.
    """

    arms: Array  # (sites, arms)
    missing_outcomes: Array  # (sites, arms), coded
    few_events: Array  # (sites,)
    policy_min_cell: Array  # (sites,)

    @cached_property
    def rows(self) -> Array:
        """(sites,)"""
        return np.asarray(self.arms.sum(axis=1))

    @cached_property
    def everybody(self) -> Members:
        return tuple(range(len(self.arms)))

    @cached_property
    def has_every_arm(self) -> Array:
        """(sites,)"""
        return np.asarray(self.arms.all(axis=1))

    @cached_property
    def across_sites(self) -> bool:
        """Whether arms can be compared only from one site to another."""
        return not self.has_every_arm.any()

    @cached_property
    def comparable(self) -> Array:
        """(sites,): those whose patients have another arm to be compared with."""
        return np.asarray(self.has_every_arm | self.across_sites)

    @cached_property
    def shares_no_arm(self) -> Array:
        """(sites,): those whose arms no other site has, so that totals by arm are their own."""
        has = self.arms > 0
        return np.asarray(has @ (has.sum(axis=0) - 1) == 0)

    @cached_property
    def differences_hide_events(self) -> bool:
        """Not if one site has all of an arm, and could take it off a difference between arms."""
        return not (self.across_sites and self.shares_no_arm.any())

    @cached_property
    def arm_shares(self) -> Array:
        """(arms,), over the `comparable` sites."""
        counts = self.arms[self.comparable].sum(axis=0)
        return np.asarray(counts / counts.sum())

    @cached_property
    def min_cell(self) -> int:
        """The least cell in any sum that a model is fitted from."""
        return max(LEAST_MIN_CELL, self.reporting_min_cell)

    @cached_property
    def reporting_min_cell(self) -> int:
        """The least cell in any sum that is reported: the largest that a site's policy asks for."""
        return int(self.policy_min_cell.max())

    @cached_property
    def outcomes_missing(self) -> bool:
        return bool(self.missing_outcomes.any())

    @cached_property
    def recorded(self) -> Array:
        """(sites, arms): how many outcomes each can lend at least, whatever a code hides."""
        missing = np.where(self.missing_outcomes == ALL_BUT_FEW, self.arms, self.missing_outcomes)
        left = self.arms - np.where(missing == 0, 0, np.maximum(missing, self.min_cell))
        return np.where((missing != 0) & (left < self.min_cell), 0, left)

    @cached_property
    def lacks_outcomes(self) -> Array:
        """(sites,): which have lost all of an arm's outcomes, or all but a few."""
        missing = self.missing_outcomes
        left = np.where(missing >= self.min_cell, self.arms - missing, self.min_cell)
        return np.asarray(np.any((left < self.min_cell) | (missing == ALL_BUT_FEW), axis=1))

    def silent(self, members: Members, min_cell: int) -> Array:
        """(sites,): which must add nothing to a total over these `members`.

        They have an arm under `min_cell`, and the other members are too few to hide it, once any
        one of them has taken its own term off the total. Sites that lack an arm are in only some
        totals, so they and the others cannot hide one another.
        """
        small = np.asarray(is_small(self.arms, min_cell).any(axis=1))
        if not small.any():
            return small
        at, exposed = np.array(members, int), np.zeros(len(self.arms), bool)
        for stratum in (self.has_every_arm, ~self.has_every_arm):
            counts = np.hstack([self.arms, self.recorded])[at[stratum[at]]]
            left = counts.sum(axis=0) - np.vstack([0 * counts[:1], counts])
            exposed[stratum] = is_small(left, min_cell).any()
        return np.asarray(small & exposed)

    def check(self, site: Witness) -> None:
        rows = site.rows
        sites, own = len(rows.study.sites), CENSUS.compute(rows, Unasked())
        lines = own.arms, own.missing_outcomes, own.few_events, own.min_cell
        for (name, table), line in zip(self.own_arrays().items(), lines, strict=True):
            low = ALL_BUT_FEW if name == "missing_outcomes" else 0
            expect_whole(name, table, low, MAX_FILE_ROWS, sites, *line.shape)
            expect(np.array_equal(table[rows.place], line), "the roster is wrong about this site")
        planned = self.across_sites == rows.study.external_controls and self.arms.any(axis=0).all()
        expect(planned, "the arms cannot be compared as the plan says")
        site.commit("roster", self.digest)
