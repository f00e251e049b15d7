"""Under [privacy], from noisy counts to ones that the first stages can take as they come."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import isotonic_regression

from causalrff.common.errors import InputError
from causalrff.common.kernels.inputs import MISSING, level_counts, possible_inputs
from causalrff.common.kernels.quantiles import RunningCounts, just_above, round_values
from causalrff.common.names import quoted
from causalrff.common.privacy.budget import outcome_plan
from causalrff.common.privacy.cells import LEAST_MIN_CELL
from causalrff.common.queries.base import AnyQuery, Unasked
from causalrff.common.queries.catalogue import noisy_query
from causalrff.common.queries.census import CENSUS, Roster, SiteCensus
from causalrff.common.queries.noisy.counts import MOST_EDGES
from causalrff.common.queries.ranks import RANKS, RankCounts, RankRequest, ranked_columns
from causalrff.common.queries.survival.life_table import LIFE_TABLE, Cuts, LifeTable
from causalrff.common.queries.tally import TALLY, Tally
from causalrff.common.records import Array, Record, RecordT
from causalrff.common.study.cohort import CENSORED, COMPETING
from causalrff.server.pipeline.federation import Federation, Total
from causalrff.server.pipeline.session import Progress, Session

CLEAR = 3.0  # standard deviations by which a count must stand out. Noise does that once in 700.
_LIKELY = 1.5  # where a false alarm costs only a needless column or model
_MOST_BINS = 24  # of one column: enough for its normal scores, and each one more adds noise
_SURELY = 4  # times what the noise hides: a count that is expected to be so large is never missed
_TAILS = 0.002, 0.2  # the share beyond an end knot: from 3 SDs of a bell curve, to five bins' worth
_FIRST_STEPS = 6  # of each kind. Factors of five then find a column 15,000 times inside its bounds.
_NONE = np.zeros(0, np.int64)


def stands_out(counts: Array, noise: Array | float) -> Array:
    """Which `counts` are clearly not zero, beside this `noise`."""
    return counts > CLEAR * noise + 0.5


class NoisySession(Session):
    """The rounds about one `outcome` of a private study. Every reply is a site's own."""

    def __init__(self, federation: Federation, progress: Progress, outcome: int = 0) -> None:
        super().__init__(federation, progress)
        self.study, self.outcome = outcome_plan(self.study, outcome), outcome
        self.count_noise = self.noise(CENSUS, Unasked())["arms"]

    def noise(self, query: AnyQuery, request: Record) -> dict[str, float]:
        """The standard deviation in each array of one site's reply to a `query`'s `request`."""
        return noisy_query(query, self.outcome).noise(self.study, request)

    def noisy(self, query: AnyQuery, requests: Sequence[Record]) -> Any:
        """The replies to a `query`'s `requests`, as one whose first axis is the site."""
        asked = noisy_query(query, self.outcome)
        replies = [each.arrays() for each in super().each(asked, dict(enumerate(requests)))]
        return asked.reply.from_arrays({k: np.array([r[k] for r in replies]) for k in replies[0]})

    def summed(self, query: AnyQuery, request: Record, name: str) -> tuple[Array, float]:
        """The total of the array with this `name`, for a `query`'s `request`, and its noise."""
        found = self.noisy(query, [request] * len(self.sites)).arrays()[name].sum(axis=0)
        return found, self.noise(query, request)[name] * math.sqrt(len(self.sites))

    def each(self, query: Any, requests: Mapping[int, Any]) -> list[Any]:
        assert query is CENSUS
        return self._census(self.noisy(CENSUS, list(requests.values())))

    def total(self, query: Any, request: Any) -> Total[Any]:
        believed: dict[AnyQuery, Callable[[Any], Record]]
        believed = {TALLY: self._tally, RANKS: self._ranks, LIFE_TABLE: self._life_table}
        return Total(believed[query](request), _NONE)

    def stage(self, name: str, kind: type[RecordT], run: Callable[[], RecordT]) -> RecordT:
        return super().stage(name + f" (secondary {self.outcome})" * bool(self.outcome), kind, run)

    def _census(self, seen: SiteCensus) -> list[SiteCensus]:
        """A site lacks an arm, or its outcomes, only if by its size it should clearly have them."""
        noise, root = self.noise(CENSUS, Unasked()), math.sqrt(len(self.sites))
        hidden, sizes = CLEAR * noise["arms"] + 0.5, seen.arms.sum(axis=1, keepdims=True)
        expected = sizes * seen.arms.sum(axis=0) / seen.arms.sum()
        arms = np.maximum(seen.arms, 1) * ((seen.arms > hidden) | (expected < _SURELY * hidden))
        if min(counts := seen.arms[arms.all(axis=1)].sum(axis=0)) < hidden * root:
            raise InputError(
                f"the smallest arm has about {max(min(counts), 0):,.0f} patients at sites with "
                f"every arm, and the noise on that count is about {noise['arms'] * root:,.0f}. So "
                "the study stopped with little of its budget spent. Raise epsilon under [privacy], "
                "or use more patients or fewer, larger sites."
            )
        arms, lost, doubt = np.rint(arms), seen.missing_outcomes, noise["missing_outcomes"]
        totals = lost.sum(axis=0) * (lost.sum() > _LIKELY * doubt * math.sqrt(lost.size) + 0.5)
        missing = np.transpose(list(map(_adding_up, lost.T, totals)))
        missing = np.minimum(np.rint(missing), np.maximum(arms - LEAST_MIN_CELL, 0))
        lacking = ~stands_out(arms - lost, doubt) & (arms > _SURELY * CLEAR * doubt)
        if lacking[arms.all(axis=1)].any(axis=1).all():
            raise InputError(
                "beside the noise, no site has values of the outcome "
                f"{quoted(self.study.outcome.column)} in every arm. Check that column."
            )
        lines = zip(arms.astype(int), np.where(lacking, arms, missing).astype(int), strict=True)
        zero, excluded = np.array(0), np.zeros(len(self.study.exclusion_reasons), int)
        return [SiteCensus(*line, zero, zero, excluded) for line in lines]

    def _tally(self, roster: Roster) -> Tally:
        """Every level is kept. The covariates' counts are pooled, since none is needed by arm."""
        seen, arms = self.noisy(TALLY, [roster] * len(self.sites)), roster.arms.sum(axis=0)
        owner, code = possible_inputs(level_counts(self.study))
        counts = seen.covariates.sum(axis=(0, 2))
        doubt = self.noise(TALLY, roster)["covariates"] * math.sqrt(roster.arms.size)
        kept = (code != MISSING) | (counts > _LIKELY * doubt + 0.1 / len(owner))  # under 1 row
        for each in np.unique(owner):
            at = kept & (owner == each)
            counts[at] = _adding_up(counts[at] * math.sqrt(owner[-1] + 1), arms.sum())
        outcome = np.maximum(np.rint(seen.outcome.sum(axis=0)), 1).astype(int)
        return Tally(
            np.maximum(np.outer(counts, arms) // arms.sum(), 1).astype(int) * kept[:, None], outcome
        )

    def _ranks(self, request: RankRequest) -> RankCounts:
        """As from so few rows that sampling would err as much as the noise does."""
        if not request.sizes.size:
            return RankCounts(_NONE, _NONE)
        seen, noise = self.summed(RANKS, request, "counts")
        root, rows = math.sqrt(len(request.sizes)), request.roster.rows.sum()
        below, present = [], []
        for bins in np.split(seen * root, np.cumsum(request.sizes + 1)[:-1]):
            doubt = noise * root * math.sqrt(len(bins))
            count = rows if bins.sum() > rows - _LIKELY * doubt else max(bins.sum(), 1)
            # Two rows a bin at the least, so that rounding loses none.
            present.append(math.ceil(max(count / (1 + doubt**2 / count), 2 * _MOST_BINS)))
            below.append(np.rint(np.cumsum(_adding_up(bins, count))[:-1] * present[-1] / count))
        return RankCounts(np.concatenate(below).astype(int), np.array(present))

    def _life_table(self, cuts: Cuts) -> LifeTable:
        (seen, noise), outcome = self.summed(LIFE_TABLE, cuts, "exits"), self.study.outcome
        seen[COMPETING] *= bool(outcome.competing)
        rows, doubt = cuts.roster.recorded.sum(axis=0), noise * math.sqrt(seen[:, 0].size)
        if np.any((rows - seen.sum(axis=(0, 2)) < doubt + 1) & (2 * seen[CENSORED].sum(1) > rows)):
            raise InputError(
                f"beside the noise, hardly anybody in an arm is followed to the horizon of "
                f"{outcome.horizon:g} {outcome.time_unit}, so its risk cannot be estimated. "
                f"Shorten outcome.horizon, or check that the times are in {outcome.time_unit}."
            )
        exits = np.rint([list(map(_adding_up, each, each.sum(axis=1))) for each in seen])
        return LifeTable(rows, exits.astype(int), np.outer(rows, np.ones(len(cuts.times), int)))

    def uncounted(self, roster: Roster) -> list[RunningCounts]:
        """For each ranked column at the sites of a `roster`: only what its bounds say."""
        columns, found = ranked_columns(self.study), list[RunningCounts]()
        for column in columns:
            noise = self.noise(RANKS, RankRequest(roster, np.ones(1, int), np.ones(1)))["counts"]
            least = (CLEAR + 1) * noise * math.sqrt(len(columns) * len(self.sites))
            rows, bounds = int(roster.rows.sum()), np.array([column.min, column.max], float)
            edges = np.append(bounds, just_above(bounds[1]))
            found.append(NoisyCounts(edges, np.array([0, 0.5, 1]), rows, max(int(least), 1)))
        return found


@dataclass(frozen=True)
class NoisyCounts(RunningCounts):
    """Here `below` holds shares of the rows, and a bin needs `min_cell` rows to stand out."""

    rounds: int = 0

    def with_counts(self, edges: Array, below: Array, rows: int) -> Self:
        merged, at = np.unique(np.append(edges, self.edges), return_index=True)
        shares = isotonic_regression(np.append(below / rows, self.below)[at]).x
        shares[[0, -1]] = 0, 1
        return replace(self, edges=merged, below=shares, rounds=self.rounds + 1)

    def finer_edges(self) -> Array:
        """First in even steps and towards zero, which finds a skewed column under any bounds."""
        if self.rounds:
            return self.knots() if self.rounds + 1 < noisy_query(RANKS).max_rounds else _NONE
        (low, high), zero = self.edges[:2], np.clip(0, *self.edges[:2])
        near = (
            zero
            + np.outer([low - zero, high - zero], 5.0 ** -np.arange(2, _FIRST_STEPS + 1)).ravel()
        )
        steps = np.linspace(low, high, 1 + _FIRST_STEPS)
        return np.unique([*steps[1:], *near, *just_above(np.r_[low, zero])])

    def knots(self) -> Array:
        """At equal steps in rank, and as far out in each tail as the noise lets it be seen.

        A bin that holds several steps may hold a tie, so it is cut as a plain study's would be.
        """
        tail, bins = np.clip(self.min_cell / self.rows, *_TAILS), self.rows // self.min_cell
        # Each bin has twice what stands out, but there are quartiles at the least.
        levels = np.linspace(tail, 1 - tail, np.clip(bins // 2, 4, _MOST_BINS))
        places, found = np.searchsorted(self.below, levels) - 1, []
        for at, count in zip(*np.unique(places, return_counts=True), strict=True):
            low, high = self.edges[at : at + 2]
            if count == 1 and high > just_above(low):
                found.append(np.interp(levels[places == at], self.below, self.edges))
            else:
                found += [np.r_[low, just_above(low)], round_values(low, high, count)]
        knots = np.unique(np.concatenate(found))
        # A tie at either end needs a bin beyond it, or the noise there would take its score.
        step, tied = np.ptp(knots) / len(knots) + 1e-9, just_above(knots[[0, -2]]) == knots[[1, -1]]
        return np.union1d(knots, (knots[[0, -1]] + step * np.array([-1, 1]))[tied])[:MOST_EDGES]

    @property
    def is_constant(self) -> bool:
        return False


def _adding_up(counts: Array, total: float) -> Array:
    """The nearest `counts` that are not negative and have this `total`."""
    excess = (np.cumsum(np.sort(counts)[::-1]) - total) / np.arange(1, len(counts) + 1)
    return np.asarray(np.maximum(counts - excess.max(), 0))
