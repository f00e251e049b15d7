"""Ranking: each site orders its patients by predicted benefit, and adds up their scores by rank.

Ranks are cut into blocks that keep the cell rules. The fifths and the curve give all of a block
the same factor, so none can be over less than a block. The area is one sum over all the ranks.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import xlogy

from causalrff.common.privacy.fixed_point import WIDE
from causalrff.common.queries.base import SummedQuery
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.scoring.score import ScoreRequest
from causalrff.common.queries.targeting.benefits import Benefits, benefits
from causalrff.common.queries.targeting.pairs import PairVariance
from causalrff.common.records import Array, Record, Shapes, zeros
from causalrff.common.study.plan import Study

FIFTHS = 5
SHARES = np.arange(1, 10) / 10  # of the patients, at which the curve is given
FIGURES = FIFTHS + len(SHARES) + 1  # the last is the area under the curve
_CUTS = np.linspace(0, 1, FIFTHS + 1)
# How far each figure moves with the area: its patients' mean of the area's factor, −log(share) − 1.
AREA_SLOPES = np.r_[-FIFTHS * np.diff(xlogy(_CUTS, _CUTS)), -np.log(SHARES), 1]
_STEPS = 2 * FIFTHS  # the finest blocks, which the curve needs


@dataclass(frozen=True, eq=False)
class RankingSums(Record):
    sums: Array  # (figures,), of benefits. Past the fifths they are about the site's mean.
    variances: Array  # (2, figures): those of the sums; and the same if no prediction is real
    weights: Array  # (fifths,)
    rows: Array  # (): those that were ranked
    units: Array  # (): their rows or clusters
    tied: Array  # (): those of the rows whose block is wider than a fifth


class RankingQuery(SummedQuery[ScoreRequest, RankingSums]):
    name = "ranking"
    sends = (
        "Sums and summed squares of the doubly robust scores, by rank of predicted benefit. Ranks "
        "are joined until each has min_cell outcomes in both arms, and rows have secret weights."
    )
    max_rounds = 1
    request = ScoreRequest
    reply = RankingSums
    encoding = WIDE

    def label(self, request: ScoreRequest) -> bytes:
        # Each group has its own fit, and a site accepts only one fit in a run.
        return self.name.encode() + b"\0" + request.scoring.digest

    def reply_shapes(self, study: Study, request: ScoreRequest) -> Shapes:
        counts: Shapes = dict.fromkeys(("rows", "units", "tied"), ())
        return {"sums": (FIGURES,), "variances": (2, FIGURES), "weights": (FIFTHS,), **counts}

    def compute(self, rows: Rows, request: ScoreRequest) -> RankingSums:
        found = benefits(rows, request)
        if found:
            order, edges = blocks(found)
            if len(edges) > 2:
                peers = request.final.group.roster.rows[request.final.group.sites].sum()
                return _sums(found, order, edges, peers / rows.count)
        return zeros(RankingSums, self.reply_shapes(rows.study, request))


RANKING = RankingQuery()


def blocks(found: Benefits) -> tuple[Array, Array]:
    """The usable rows of those `found`, from the most benefit down, and the edges of their blocks.

    Edges count `_STEPS`. Fifths are joined until they are large, and a lone one is halved if both
    halves are.
    """
    order = np.flatnonzero(found.usable)
    order = order[np.argsort(found.rank[order], kind="stable")]

    def is_large(start: int, stop: int) -> bool:
        return found.is_large(order[start * len(order) // _STEPS : stop * len(order) // _STEPS])

    edges = [0]
    for edge in range(0, _STEPS, _STEPS // FIFTHS):
        if is_large(edges[-1], edge) and is_large(edge, _STEPS):
            edges.append(edge)
    middles = [
        start + 1
        for start, stop in pairwise([*edges, _STEPS])
        if stop == start + 2 and is_large(start, start + 1) and is_large(start + 1, stop)
    ]
    return order, np.sort([*edges, *middles, _STEPS])


def _factors(edges: Array) -> Array:
    """(fifths and shares, blocks): each one's factor, averaged between each pair of `edges`."""
    shares, cuts = edges / _STEPS, _CUTS[:, None]
    integrals = [
        np.clip(shares, cuts[:-1], cuts[1:]),
        np.minimum(shares / SHARES[:, None], 1) - shares,
    ]
    return np.asarray(np.diff(np.vstack(integrals)) / np.diff(shares))


def _sums(found: Benefits, order: Array, edges: Array, repeats: float) -> RankingSums:
    sizes, ranks = np.diff(edges * len(order) // _STEPS), np.linspace(0, 1, len(order) + 1)
    seen, unit, pairs = found.seen[order], found.unit[order], PairVariance(found, order, repeats)

    def line(factors: Array, weights: Array, is_mean: bool) -> tuple[float, ...]:
        own = factors * weights
        centred = seen - np.average(seen, weights=own if is_mean else weights)
        alone = np.sum(np.bincount(unit, own * centred) ** 2)
        return own @ (seen if is_mean else centred), own.sum(), *alone + pairs.of(factors)

    weights = found.secret_weights("ranking")[order]
    lines = [
        line(np.repeat(each, sizes), weights, figure < FIFTHS)
        for figure, each in enumerate(_factors(edges))
    ]
    # The area's factor is the mean of −log(share) − 1 over each rank. Its weights are new, or else
    # taking the curve from it would leave little but the first few patients.
    area = -np.diff(xlogy(ranks, ranks)) * len(order)
    lines.append(line(area, found.secret_weights("area")[order], False))
    sums, totals, *variances = np.array(lines).T
    counts = len(order), len(np.unique(unit)), sizes[np.diff(edges) > _STEPS // FIFTHS].sum()
    return RankingSums(sums, np.array(variances), totals[:FIFTHS], *np.array(counts, float))
