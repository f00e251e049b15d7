"""Whom to treat: rank patients by benefit, then choose a rule on half and judge it on the rest."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.queries.base import ReplyT, SummedQuery
from causalrff.common.queries.scoring.score import ScoreRequest, Scoring
from causalrff.common.queries.targeting.benefits import WEIGHTS_SQUARED
from causalrff.common.queries.targeting.ranking import RANKING, RankingSums
from causalrff.common.queries.targeting.rule import RULE, SPLITS, RuleRequest, RuleSums, SplitSums
from causalrff.common.queries.targeting.splits import Tree
from causalrff.common.records import Array, Record
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.session import Session

_UNDECIDED = np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class TargetingSums(Record):
    ranking: RankingSums
    tree: Tree
    treat: Array  # (leaves,): 1 where the rule treats
    treat_all: Array  # (): whether the rows that chose it found that better than treating none
    judged: RuleSums


@dataclass(frozen=True)
class Choice:
    """The best split of any of a tree's leaves."""

    leaf: int
    split: int
    means: Array  # (2,): the benefit where it does not hold, and where it does


def find_whom_to_treat(session: Session, fitted: Fit, scoring: Scoring) -> TargetingSums:
    """Ask the `session`'s sites, which have these `fitted` models and this `scoring`."""

    def ask(query: SummedQuery[RuleRequest, ReplyT], tree: Tree, treat: Array) -> ReplyT:
        requests = fitted.requests(lambda final: RuleRequest(tree, final, treat))
        return session.totals(query, requests)[session.everybody].value

    requests = fitted.requests(lambda final: ScoreRequest(scoring, final))
    ranking = session.totals(RANKING, requests)[session.everybody].value

    tree = root = Tree(scoring, _UNDECIDED, np.array(0))
    sums = ask(SPLITS, root, _UNDECIDED)
    treat = treat_all = (sums.leaves[:, 1] > 0).astype(np.int64)
    if first := best_split(sums):
        tree, means = Tree(scoring, np.array([first.split]), np.array(0)), first.means
        second = best_split(ask(SPLITS, tree, _UNDECIDED))
        if second and np.prod(second.means) < 0:
            tree = Tree(scoring, np.array([first.split, second.split]), np.array(second.leaf))
            means = np.append(means, second.means[1])
            means[second.leaf] = second.means[0]
        treat = (means > 0).astype(np.int64)
        if treat.min() == treat.max():
            tree, treat = root, treat_all
    return TargetingSums(ranking, tree, treat, treat_all[0], ask(RULE, tree, treat))


def best_split(sums: SplitSums) -> Choice | None:
    """Of the splits whose sides differ beyond chance in these `sums`, the one that gains most.

    If none changes who is treated, it is the one whose sides differ most.
    """
    size, total, squares = sums.leaves.T[:, :, None]
    rows, holding, spread = np.maximum(np.moveaxis(sums.counts, 2, 0), 1e-300)
    mean, variance = total / np.maximum(size, 1), squares / np.maximum(size - 1, 1)
    tried = sums.counts[:, :, 0] > 0.5
    strength = tried * sums.departures**2 / np.maximum(WEIGHTS_SQUARED * variance * spread, 1e-100)
    # The largest of n squared normals is seldom above 2·ln n. Few splits are held to 5% each.
    real = strength > max(2 * np.log(max(tried.sum(), 1)), 3.84)
    if not real.any():
        return None
    share, difference = holding / rows, np.where(tried, sums.departures, 0) / spread
    means = np.array([mean - share * difference, mean + (1 - share) * difference])
    gain = size * (np.sum([1 - share, share] * np.maximum(means, 0), axis=0) - np.maximum(mean, 0))
    decisive = real & (np.prod(means, axis=0) < 0)
    merit = np.where(decisive, gain, -np.inf) if decisive.any() else strength
    leaf, split = np.unravel_index(np.argmax(merit), merit.shape)
    return Choice(int(leaf), int(split), means[:, leaf, split])
