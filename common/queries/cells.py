"""Counts first: which inputs and terms pick out so few patients that no sum may use them.

Sites add up the sizes of the cells, and of the differences between them. Told the total, with
proof, each votes against any cell that is small in it, or would be without the site's own patients.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.kernels.terms import Shape, Terms
from causalrff.common.privacy.cells import compared_pairs
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.arm_budgets import arm_budgets
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.candidates import Candidates
from causalrff.common.queries.cell_counts import (
    CellCounts,
    count_cells,
    judge_cells,
    subgroup_classes,
)
from causalrff.common.queries.lending import main_budgets, models_of, reserves
from causalrff.common.queries.ranks import Layout
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.votes import Votes
from causalrff.common.records import Array, Shapes, expect, expect_whole
from causalrff.common.study.plan import Study

MOST_BATCHES = 10


def _subgroup_cells(study: Study) -> int:
    """Each class is a cell, and for a risk so are its patients without the event and with it."""
    return len(subgroup_classes(study)) * (3 if study.outcome.kind.is_risk else 1)


@dataclass(frozen=True, eq=False)
class CellRequest(Checked):
    """The cells are the inputs, and then the earlier candidates and the new.

    With no new candidate, all are judged: the inputs, the event, and the subgroups' classes.
    """

    layout: Layout
    sites: Array  # the members of the total
    earlier: Candidates  # already cleared for these members
    new: Candidates
    shared: "Clearance | None" = None  # with candidates: the whole study's vote on the inputs

    @classmethod
    def on_inputs(cls, layout: Layout, members: Members) -> "CellRequest":
        """The request for these `members` to judge a `layout`'s inputs."""
        return cls(layout, np.array(members), Candidates.joined([]), Candidates.joined([]))

    @cached_property
    def members(self) -> Members:
        return tuple(self.sites.tolist())

    @cached_property
    def takes_part(self) -> Array:
        """(members,): those whose reserve covers all these candidates."""
        asked = np.bincount(np.append(self.earlier.model, self.new.model), minlength=1).max()
        return np.asarray(reserves(self.layout.roster, self.members) >= asked)

    @cached_property
    def terms(self) -> Terms:
        """The earlier candidates', and then the new."""
        return Candidates.joined([self.earlier, self.new]).terms

    def shape(self, study: Study) -> tuple[int, int, int]:
        """How many tables, judged cells and cells there are under the `study`."""
        roster, inputs, new = self.layout.roster, self.layout.inputs.size, len(self.new.model)
        tables = len(study.arms) * (1 + roster.outcomes_missing + (not roster.comparable.all()))
        cells = inputs + (len(self.earlier.model) + new if new else 1 + _subgroup_cells(study))
        return tables, new or cells, cells

    def kinds(self, study: Study) -> Array:
        """(cells,) under the `study`. Steps are of one kind if they multiply the same slopes."""
        if len(self.new.model):
            return self._kinds
        is_class = np.arange(_subgroup_cells(study)) < len(subgroup_classes(study))
        return np.concatenate([self._kinds, [1], np.where(is_class, 2, -1)])

    @cached_property
    def _kinds(self) -> Array:
        """Those of the inputs and the candidates."""
        slopes: dict[tuple[int, ...], int] = {(): 0}
        keys = [
            tuple(factor.input for factor in term.factors if factor.shape == Shape.SLOPE)
            for term in self.terms.each
        ]
        of_terms = np.array([slopes.setdefault(key, len(slopes)) for key in keys], np.int64)
        return np.append(np.where(self.layout.inputs.is_indicator, 0, -1), of_terms)

    @cached_property
    def _pairs_of_terms(self) -> tuple[Array, Array]:
        """There are tens of thousands, which every count, vote and check needs."""
        return compared_pairs(self._kinds, np.arange(len(self._kinds)), len(self.new.model))

    def pairs(self, study: Study) -> tuple[Array, Array]:
        """The `compared_pairs` under the `study`. All of a subgroup's classes are one family."""
        if len(self.new.model):
            return self._pairs_of_terms
        found, first = np.arange(self.shape(study)[2]), self.layout.inputs.size + 1
        owners = [-1 - covariate for covariate, _ in subgroup_classes(study)]
        found[first : first + len(owners)] = owners
        return compared_pairs(self.kinds(study), found, self.shape(study)[1])

    def check(self, site: Witness) -> None:
        rows, layout = site.rows, self.layout
        sites, models = len(rows.study.sites), models_of(rows, layout)
        expect_whole("sites", self.sites, 0, sites - 1, range(1, sites + 1))
        expect(np.all(np.diff(self.sites) > 0) and rows.place in self.members, "the group is wrong")
        plain = len(self.sites) == sites and not len(self.new.model)
        expect(plain or not rows.study.is_blind, "there are no groups or terms before unblinding")
        if len(self.sites) < sites:
            site.commit("peer group", self.sites.tobytes())
        for each in (self.earlier, self.new):
            each.terms.check(layout.inputs, len(rows.study.arms))
            expect_whole("model", each.model, 0, len(models) - 1, len(each.terms))
            parts = np.array([model.parts for model in models])[each.model]
            expect(np.all(each.terms.table[:, 0] < parts), "a term is out of range")
        expect(len(self.new.model) or not len(self.earlier.model), "there is no new candidate")
        if len(self.new.model):
            # Counting a rare level together with a step would tell where its few patients lie.
            asked = CellRequest.on_inputs(layout, layout.roster.everybody)
            expect(self.shared and self.shared.request == asked, "not the study's vote")
            assert self.shared
            used = [factor.input for factor in self.terms.factors]
            expect(not self.shared.rare_inputs[used].any(), "a count would be over a small cell")


class CellQuery(SummedQuery[CellRequest, CellCounts]):
    name = "cells"
    sends = (
        "For each arm, how many patients each level, missing value or candidate term picks out, "
        "and by how many each pair of them differ. From min_cell up, a difference is hidden by a "
        "random number. A site that is alone in its total is not asked, and one that is alone in "
        "its arm sends only its levels' counts, rounded down to multiples of min_cell."
    )
    max_rounds = 2 + MOST_BATCHES
    request = CellRequest
    reply = CellCounts
    encoding = WHOLE

    def members(self, study: Study, request: CellRequest) -> Members:
        return request.members

    def check_request(self, study: Study, request: CellRequest) -> None:
        expect(len(request.members) > 1, "a site's own counts stay at the site")

    def reply_shapes(self, study: Study, request: CellRequest) -> Shapes:
        (tables, _, cells), pairs = request.shape(study), len(request.pairs(study)[0])
        return {"sizes": (tables, 1 + cells), "differences": (tables, 2, pairs)}

    def compute(self, rows: Rows, request: CellRequest) -> CellCounts:
        own = _own_counts(rows, request)
        if not request.layout.roster.shares_no_arm[rows.place]:
            return own
        # Its arm's total is its own. So it says only roughly how common each input is.
        step, sizes = request.layout.roster.min_cell, np.zeros_like(own.sizes)
        shown = slice(0 if len(request.new.model) else 1 + request.layout.inputs.size)
        sizes[:, shown] = own.sizes[:, shown] // step * step
        return CellCounts(sizes, np.zeros_like(own.differences))


def _own_counts(rows: Rows, request: CellRequest) -> CellCounts:
    return rows.latest("cells", request.digest, lambda: count_cells(rows, request))


CELLS = CellQuery()


@dataclass(frozen=True, eq=False)
class CellClaim(Checked):
    """The total for a request. There is none for a lone site, or where nobody was asked."""

    request: CellRequest
    total: CellCounts | None
    receipts: Array
    whole_study: (
        "CellClaim | None"  # for a group's inputs, since the other sites are the difference
    )

    def objections(self, rows: Rows) -> Array:
        """(judged cells,): those that the site with these `rows` votes against."""
        return rows.latest("objections", self.digest, lambda: self._objections(rows))

    def _objections(self, rows: Rows) -> Array:
        request, roster = self.request, self.request.layout.roster
        members, study = request.members, rows.study
        if (self.total is None and len(members) > 1) or not request.takes_part.any():
            return np.ones(request.shape(study)[1], bool)
        own = _own_counts(rows, request)
        views = [own] * bool(self.total is None or roster.shares_no_arm[rows.place])
        if self.total is not None:
            views += [self.total, self.total - CELLS.compute(rows, request)]
        # A site that lends on more weights than the others is alone in the sums for those.
        shares, arms = main_budgets(roster, members), arm_budgets(roster, members)
        member = members.index(rows.place)
        if np.any(shares[:, member] > shares.min(axis=1)) or np.any(arms.own[member] > arms.shared):
            views.append(own)
        if self.total and self.whole_study and self.whole_study.total:
            views.append(self.whole_study.total - self.total)
        sizes = np.vstack([view.sizes for view in views])
        differences = np.vstack([view.differences for view in views])
        return judge_cells(study, request, CellCounts(sizes, differences))

    def check(self, site: Witness) -> None:
        if self.total is not None:
            site.confirm(CELLS, self.request, self.total, self.receipts)
        if whole := self.whole_study:
            plain = not len(whole.request.new.model) and not len(self.request.new.model)
            expect(
                plain and whole.request.members == self.request.layout.roster.everybody,
                "not the study's",
            )


def small_here(rows: Rows, layout: Layout) -> Array:
    """(arms, inputs): those of a `layout` that single out a few of the site's own `rows`."""

    def make() -> Array:
        alone, arms = CellRequest.on_inputs(layout, (rows.place,)), len(rows.arms)
        own = count_cells(rows, alone)
        by_arm = [CellCounts(own.sizes[a::arms], own.differences[a::arms]) for a in range(arms)]
        found = np.array([judge_cells(rows.study, alone, each) for each in by_arm])
        return np.asarray(found[:, : layout.inputs.size] | (not own.sizes.any()))

    return rows.latest("small here", layout.digest, make)


class VoteQuery(SummedQuery[CellClaim, Votes]):
    name = "vote"
    sends = (
        "For each level, missing value or candidate term, whether it picks out too few patients to "
        "be used in a sum. The total shows only that some site said so."
    )
    max_rounds = 2 + MOST_BATCHES
    request = CellClaim
    reply = Votes
    encoding = WHOLE

    def members(self, study: Study, request: CellClaim) -> Members:
        return request.request.members

    def reply_shapes(self, study: Study, request: CellClaim) -> Shapes:
        return {"against": (request.request.shape(study)[1],)}

    def compute(self, rows: Rows, request: CellClaim) -> Votes:
        return Votes.cast(rows, request.request.digest, request.objections(rows))


VOTE = VoteQuery()


@dataclass(frozen=True, eq=False)
class Clearance(Checked):
    """The outcome of a vote. A site accepts it only if it holds all of the site's objections."""

    claim: CellClaim
    flags: Array  # (judged cells,): 1 for a cell that no sum may use

    @property
    def request(self) -> CellRequest:
        return self.claim.request

    @property
    def layout(self) -> Layout:
        return self.request.layout

    @property
    def rare_inputs(self) -> Array:
        """(inputs,), if no candidate was judged."""
        return np.asarray(self.flags[: self.layout.inputs.size] > 0)

    @property
    def few_events(self) -> bool:
        """Whether few have the event, or few lack it, if no candidate was judged."""
        return bool(self.flags[self.layout.inputs.size])

    @property
    def rare_subgroups(self) -> Array:
        """One for each of the `subgroup_classes`, if no candidate was judged.

        For a risk, as many follow for their patients without the event, and as many with it.
        """
        return np.asarray(self.flags[self.layout.inputs.size + 1 :] > 0)

    def check(self, site: Witness) -> None:
        expect_whole("flags", self.flags, 0, 1, self.request.shape(site.rows.study)[1])
        ignored = not self.flags.all() and np.any(self.claim.objections(site.rows) > self.flags)
        expect(not ignored, "a sum would be over a small cell")
