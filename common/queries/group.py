"""A site's peer group: whom it shares weights with, how closely, and on which columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.kernels.terms import Terms
from causalrff.common.models.design import Design
from causalrff.common.privacy.cells import ROWS_PER_WEIGHT
from causalrff.common.privacy.masks import Members
from causalrff.common.queries.arm_budgets import arm_budgets, leading_within
from causalrff.common.queries.base import Checked, Witness
from causalrff.common.queries.candidates import Candidates
from causalrff.common.queries.cells import MOST_BATCHES, Clearance
from causalrff.common.queries.census import Roster
from causalrff.common.queries.kernels import TunedKernels
from causalrff.common.queries.lending import budgets, learning_rows, may_lend, reserves
from causalrff.common.records import Array, expect, expect_shape, expect_whole
from causalrff.common.study.plan import Study


@dataclass(frozen=True, eq=False)
class PeerGroup(Checked):
    kernels: TunedKernels
    sites: Array  # the members
    clearance: Clearance | None  # the group's vote on the inputs, if it lends
    own: Array  # (inputs,): 1 for an input that is rare in some group, and so learned at home
    within: Array  # (models,): the correlation between two members' weights

    @cached_property
    def members(self) -> Members:
        return tuple(self.sites.tolist())

    @property
    def roster(self) -> Roster:
        return self.kernels.layout.roster

    @property
    def share_of_rows(self) -> float:
        return float(self.roster.rows[self.sites].sum() / self.roster.rows.sum())

    def design(self, study: Study, index: int, terms: Terms) -> Design:
        """That of the `study`'s model at this `index`, with these `terms`."""
        return self.kernels.design(study, index, self.own, terms)

    def shared_features(self, study: Study, index: int) -> Array:
        """(members,): on how many leading features of the `study`'s model `index` each lends."""
        name, part = (
            self.kernels.models(study)[index].name,
            self.kernels.features(study, index).part,
        )
        reserve, arms = reserves(self.roster, self.members), arm_budgets(self.roster, self.members)
        left = budgets(self.roster, self.members, name) - reserve
        # Past what the group's rows in each arm cover, a member may be alone in the sums.
        alone = np.minimum(
            learning_rows(self.roster, self.members, name) // ROWS_PER_WEIGHT - reserve,
            leading_within(part, arms.own - reserve.max()),
        )
        together = leading_within(part, arms.shared - reserve.max())
        return np.asarray(np.minimum(left, np.maximum(alone, together)))

    def most_shared(self, study: Study, index: int) -> int:
        """The largest of the `shared_features` in the `study`'s model at this `index`."""
        if index not in self._most_shared:  # every reply's shape follows from it
            self._most_shared[index] = int(self.shared_features(study, index).max())
        return self._most_shared[index]

    @cached_property
    def _most_shared(self) -> dict[int, int]:
        return {}

    def check(self, site: Witness) -> None:
        rows, shared = site.rows, self.kernels.basis.shared.clearance
        sites = len(rows.study.sites)
        expect_whole("sites", self.sites, 0, sites - 1, range(1, sites + 1))
        expect(np.all(np.diff(self.sites) > 0) and rows.place in self.members, "the group is wrong")
        expect_whole("own", self.own, 0, 1, self.kernels.layout.inputs.size)
        expect_shape("within", self.within, len(self.kernels.tuned.parameters))
        expect(np.all((self.within >= 0) & (self.within <= 1)), "a correlation is out of range")
        expect(np.all(self.own >= shared.rare_inputs), "a sum would be over a small cell")
        if vote := self.clearance:
            its_own = vote.request.members == self.members and not len(vote.request.new.model)
            expect(
                its_own and shared.claim in (vote.claim, vote.claim.whole_study),
                "not the group's vote",
            )
            expect(np.all(self.own >= vote.rare_inputs), "a sum would be over a small cell")
            expect(may_lend(self.roster, self.members), "a small site without peers lends nothing")
        site.commit("peer group", self.sites.tobytes())
        site.commit("group's model", self.digest)


@dataclass(frozen=True, eq=False)
class TermPool(Checked):
    """All the candidates so far, as this group voted on them. It can only grow."""

    group: PeerGroup
    batches: tuple[Clearance, ...]

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates.joined([batch.request.new for batch in self.batches])

    @cached_property
    def cleared(self) -> Array:
        """(candidates,)"""
        return np.concatenate([np.zeros(0, bool), *(batch.flags == 0 for batch in self.batches)])

    def lent_by(self, member: int) -> Array:
        """(candidates,): those that the `member` at this place in the group lends on."""
        taken = [np.full(len(b.flags), b.request.takes_part[member]) for b in self.batches]
        return np.asarray(self.cleared & np.concatenate([np.zeros(0, bool), *taken]))

    def check(self, site: Witness) -> None:
        expect(len(self.batches) <= MOST_BATCHES, "there are too many batches of terms")
        rare = set(np.flatnonzero(self.group.own).tolist())
        for turn, batch in enumerate(self.batches):
            before, request = TermPool(self.group, self.batches[:turn]), batch.request
            follows = request.earlier.digest == before.candidates.take(before.cleared).digest
            expect(
                follows and request.members == self.group.members and len(request.new.model),
                "not the group's vote",
            )
            used = {factor.input for factor in request.new.terms.factors}
            expect(not used & rare, "a sum would be over a small cell")
            site.commit(f"terms, batch {turn + 1}", batch.digest)
