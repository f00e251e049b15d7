"""Counts first: the codes that are too rare in an arm for every site to be in their sums."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.privacy.cells import ROWS_PER_WEIGHT, is_small, veiled, weight_budgets
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.census import Roster
from causalrff.common.queries.codes.sums import CodeSums, is_safe_alone
from causalrff.common.queries.codes.vocabulary import Vocabulary
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.votes import Votes
from causalrff.common.records import Array, Record, Shapes, expect, expect_whole
from causalrff.common.study.plan import Study


def in_sums(roster: Roster) -> Array:
    """(sites,): those of a `roster` that add to the codes' sums. They compare the arms."""
    return np.asarray(roster.has_every_arm & ~roster.silent(roster.everybody, roster.min_cell))


@dataclass(frozen=True, eq=False)
class CodeCounts(Record):
    """There is a table for each arm, and again for those with an outcome if any lack it."""

    sizes: Array  # (2, tables, codes + 1), `veiled`: with each code or the event, and without


class CodeCellQuery(SummedQuery[Vocabulary, CodeCounts]):
    name = "code_cells"
    sends = (
        "For each arm, how many patients have the event, and each code that is common at some "
        "site, and how many do not. From min_cell up, a count is hidden by a random number. A site "
        "that is alone sends zeros."
    )
    max_rounds = 1
    request = Vocabulary
    reply = CodeCounts
    encoding = WHOLE

    def reply_shapes(self, study: Study, request: Vocabulary) -> Shapes:
        tables = len(study.arms) * (1 + request.roster.outcomes_missing)
        return {"sizes": (2, tables, len(request.names) + 1)}

    def compute(self, rows: Rows, request: Vocabulary) -> CodeCounts:
        roster = request.roster
        shown = own_sizes(rows, request) * (in_sums(roster).sum() > 1)
        return CodeCounts(veiled(shown, roster.min_cell, rows.random("code cells")))


CODE_CELLS = CodeCellQuery()


def own_sizes(rows: Rows, vocabulary: Vocabulary) -> Array:
    """The bare `CodeCounts.sizes` of a site's `rows`, for a `vocabulary`."""
    sums, roster = CodeSums.of(rows, vocabulary.names), vocabulary.roster
    tables = sums.in_arm
    if roster.outcomes_missing:
        tables = np.hstack([tables, tables & ~np.isnan(sums.outcome)[:, None]])
    events = (sums.outcome == 1) * rows.study.outcome.kind.is_risk
    having = np.column_stack([sums.counts(tables).T, events.astype(int) @ tables])
    sizes = np.array([having, tables.sum(axis=0)[:, None] - having], np.int64)
    return np.asarray(sizes * in_sums(roster)[rows.place])


@dataclass(frozen=True, eq=False)
class CodeClaim(Checked):
    vocabulary: Vocabulary
    total: CodeCounts
    receipts: Array

    def objections(self, rows: Rows) -> Array:
        """(codes + 1,): the codes, and the event, that the site with these `rows` votes against.

        They are small in the total or in the others' part of it, or no other site has them.
        """
        min_cell, total = self.vocabulary.roster.min_cell, self.total.sizes
        others = total - CODE_CELLS.compute(rows, self.vocabulary).sizes
        small = is_small([total, others], min_cell).any(axis=(0, 1, 2))
        return np.asarray(small | ~others[0].any(axis=0))

    def check(self, site: Witness) -> None:
        site.confirm(CODE_CELLS, self.vocabulary, self.total, self.receipts)


class CodeVoteQuery(SummedQuery[CodeClaim, Votes]):
    name = "code_vote"
    sends = (
        "For each of those codes, and the event, whether it is too rare for every site to be in "
        "its sums. The total shows only that some site said so."
    )
    max_rounds = 1
    request = CodeClaim
    reply = Votes
    encoding = WHOLE

    def reply_shapes(self, study: Study, request: CodeClaim) -> Shapes:
        return {"against": (len(request.vocabulary.names) + 1,)}

    def compute(self, rows: Rows, request: CodeClaim) -> Votes:
        return Votes.cast(rows, request.digest, request.objections(rows))


CODE_VOTE = CodeVoteQuery()


@dataclass(frozen=True, eq=False)
class CodeClearance(Checked):
    """The outcome of the vote. A run has only one."""

    claim: CodeClaim
    flags: Array  # (codes + 1,): 1 where each site must be safe alone to add anything

    @property
    def vocabulary(self) -> Vocabulary:
        return self.claim.vocabulary

    @cached_property
    def _budgets(self) -> Array:
        roster = self.vocabulary.roster
        return weight_budgets(roster.recorded.sum(axis=1) * in_sums(roster))

    @cached_property
    def pooled(self) -> Array:
        """(codes,): those in whose links every site is. Each is a weight, and so has three rows."""
        cleared = self.flags[:-1] == 0
        return np.asarray(cleared & (np.cumsum(cleared) <= self._budgets.min()))

    def lent_by(self, rows: Rows) -> Array:
        """(codes,): those in whose links the site with these `rows` is.

        It spends what the `pooled` codes leave of its own rows on the commonest of its others.
        """
        roster, sizes = self.vocabulary.roster, own_sizes(rows, self.vocabulary)[..., :-1]
        if not in_sums(roster)[rows.place]:
            return np.zeros(len(self.pooled), bool)
        others = np.flatnonzero(is_safe_alone(sizes, roster.min_cell) & ~self.pooled)
        left = 1 - self.pooled.sum() / max(self._budgets[rows.place], 1)
        room = int(left * roster.recorded[rows.place].sum() / ROWS_PER_WEIGHT)
        lent = self.pooled.copy()
        lent[others[np.argsort(-sizes[0].sum(axis=0)[others], kind="stable")[:room]]] = True
        return lent

    def check(self, site: Witness) -> None:
        expect_whole("flags", self.flags, 0, 1, len(self.vocabulary.names) + 1)
        ignored = np.any(self.claim.objections(site.rows) > self.flags)
        expect(not ignored, "a sum would be over a small cell")
        site.commit("vote on the codes", self.digest)
