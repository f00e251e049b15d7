"""A rule for whom to treat: a secret half of each site's rows chooses it, and the rest judge it."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.privacy.cells import blurred
from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.home import FinalFit
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.queries.targeting.benefits import Benefits, benefits
from causalrff.common.queries.targeting.splits import Tree, candidate_splits, split_budgets
from causalrff.common.records import (
    Array,
    Record,
    Shapes,
    expect,
    expect_whole,
    nested_shapes,
    triangle,
    zeros,
)
from causalrff.common.study.plan import Study


def choosing(found: Benefits) -> Array:
    """(rows,): the half of those `found` that choose the rule. A cluster is never parted."""
    return np.asarray(found.site.rows.random("halves").random(found.unit[-1] + 1)[found.unit] < 0.5)


@dataclass(frozen=True, eq=False)
class RuleRequest(Record):
    tree: Tree
    final: FinalFit  # the site's own group's
    treat: Array  # (leaves,): 1 where the rule treats. It is empty while the rule is being chosen.

    @property
    def shared_digest(self) -> bytes:
        """That of all but the fit. Each group has its own, and a site accepts only one in a run."""
        return self.tree.digest + self.treat.astype(np.int64).tobytes()

    def at_home(self, rows: Rows) -> Benefits | None:
        """The `benefits` of a site's `rows`."""
        return benefits(rows, ScoreRequest(self.tree.scoring, self.final))


@dataclass(frozen=True, eq=False)
class SplitSums(Record):
    """Over the rows that choose. A site adds nothing for a split that leaves it a small cell."""

    leaves: (
        Array  # (leaves, 3): the rows, and their benefits' sum and squares about the site's mean
    )
    departures: Array  # (leaves, splits): Σ(holds − the share for whom it does)·benefit
    counts: Array  # (leaves, splits, 3): the rows, those for whom it holds, and Σ(holds − share)²


class SplitQuery(SummedQuery[RuleRequest, SplitSums]):
    name = "splits"
    sends = (
        "For a secret half of the patients: counts, and sums of the doubly robust scores with "
        "secret weights, on each side of some cut-offs. A side needs min_cell outcomes an arm."
    )
    max_rounds = 2
    request = RuleRequest
    reply = SplitSums
    encoding = WIDE

    def label(self, request: RuleRequest) -> bytes:
        return self.name.encode() + b"\0" + request.shared_digest

    def check_request(self, study: Study, request: RuleRequest) -> None:
        expect(request.tree.leaves < 3 and not request.treat.size, "the rule is already whole")

    def reply_shapes(self, study: Study, request: RuleRequest) -> Shapes:
        size = request.tree.leaves, len(candidate_splits(request.tree.scoring))
        return {"leaves": (size[0], 3), "departures": size, "counts": (*size, 3)}

    def compute(self, rows: Rows, request: RuleRequest) -> SplitSums:
        shapes, tree = self.reply_shapes(rows.study, request), request.tree
        reply = SplitSums(**{name: np.zeros(shape) for name, shape in shapes.items()})
        if not (found := request.at_home(rows)):
            return reply
        covariates, used = rows.cohort.covariates, found.usable & choosing(found)
        splits = candidate_splits(tree.scoring)[: split_budgets(tree.scoring)[rows.place]]
        for leaf, members in enumerate(tree.members(covariates, found.at)):
            if not found.is_large(inside := np.flatnonzero(members & used)):
                continue
            weights = found.secret_weights("leaf", tree.leaves)[inside]
            seen = found.seen[inside]
            centred = seen - seen.mean()
            reply.leaves[leaf] = len(seen), weights @ seen, weights @ centred**2
            for at, split in enumerate(splits):
                holds = split.holds(covariates, found.at[inside])
                if found.is_large(inside[holds]) and found.is_large(inside[~holds]):
                    weights = found.secret_weights("split", tree.leaves, at)[inside]
                    contrast = holds - holds.mean()
                    reply.departures[leaf, at] = (weights * contrast) @ centred
                    reply.counts[leaf, at] = len(seen), holds.sum(), contrast @ contrast
        return reply


SPLITS = SplitQuery()


@dataclass(frozen=True, eq=False)
class RuleSums(Record):
    """Over the rows that judge. The classes are the leaves, then the untreated and the treated."""

    benefit: ScoreMoments  # (classes,), without any leaf that is a small cell at a site
    units: Array  # (classes,): the rows or clusters in those sums
    rows: Array  # (classes,): with those leaves, `blurred`


class RuleQuery(SummedQuery[RuleRequest, RuleSums]):
    name = "rule"
    sends = (
        "For the other half of the patients: counts, and sums and summed squares of the doubly "
        "robust scores, in each of a rule's leaves. A leaf needs min_cell outcomes an arm."
    )
    max_rounds = 1
    request = RuleRequest
    reply = RuleSums
    encoding = WIDE

    def label(self, request: RuleRequest) -> bytes:
        return self.name.encode() + b"\0" + request.shared_digest

    def check_request(self, study: Study, request: RuleRequest) -> None:
        expect_whole("treat", request.treat, 0, 1, request.tree.leaves)

    def reply_shapes(self, study: Study, request: RuleRequest) -> Shapes:
        classes = request.tree.leaves + 2
        return nested_shapes(
            benefit=ScoreMoments.shapes(1, classes), units=(classes,), rows=(classes,)
        )

    def compute(self, rows: Rows, request: RuleRequest) -> RuleSums:
        if not (found := request.at_home(rows)):
            return zeros(RuleSums, self.reply_shapes(rows.study, request))
        leaves = request.tree.members(rows.cohort.covariates, found.at)
        leaves &= found.usable & ~choosing(found)
        classes = np.vstack(
            [np.eye(len(leaves), dtype=bool), np.equal.outer([0, 1], request.treat)]
        )
        sizes = blurred(leaves.sum(axis=1), found.site.layout.roster.min_cell)
        kept = leaves & np.array([found.is_large(each) for each in leaves])[:, None]
        units = np.array(
            [[found.by_unit(each), found.by_unit(each * found.seen)] for each in classes @ kept]
        )
        moments = ScoreMoments(units.sum(axis=2), triangle(units @ units.swapaxes(1, 2)))
        return RuleSums(moments, np.count_nonzero(units[:, 0], axis=1) * 1.0, classes @ sizes * 1.0)


RULE = RuleQuery()
