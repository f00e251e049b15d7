"""Counts of the patients who leave follow-up, between round times that the plan alone fixes."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.models.hazards import Stays
from causalrff.common.privacy.cells import is_small
from causalrff.common.privacy.fixed_point import WHOLE
from causalrff.common.queries.base import Checked, SummedQuery, Witness
from causalrff.common.queries.census import Roster
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array, Record, Shapes, expect, expect_shape
from causalrff.common.study.cohort import CAUSES, CENSORED
from causalrff.common.study.plan import Study

MOST_INTERVALS = 12
_LEAST_STEPS = 40  # of the grid: a few for each interval, and still too coarse to date a patient


def grid_step(horizon: float) -> float:
    """The round step that cuts a `horizon` into 40 to 100 pieces."""
    power = 10.0 ** math.floor(math.log10(horizon / _LEAST_STEPS))
    return max(d * power for d in (1, 2, 5) if d == 1 or d * power <= horizon / _LEAST_STEPS)


def round_times(study: Study) -> Array:
    """All the times at which a survival `study` may count. They are closer together early on."""
    horizon = study.outcome.horizon
    assert horizon
    step = grid_step(horizon)
    early = np.outer(10.0 ** (math.floor(math.log10(step)) - np.arange(3)), [1, 2, 3, 5, 7])
    times = np.append(early[early > horizon / 2000], np.arange(step, horizon - step / 2, step))
    # Parsed, so that 0.3 is the very number that a file's 0.3 is.
    return np.append(np.unique([float(f"{time:.6g}") for time in times]), horizon)


def counted_sites(roster: Roster) -> Array:
    """(sites,): those of a `roster` that are in the totals by interval."""
    silent = roster.silent(roster.everybody, roster.reporting_min_cell)
    return np.asarray(roster.comparable & ~silent)


def exits(rows: Rows, ends: Array) -> Array:
    """(causes, arms, intervals): how many `rows` leave in the intervals with these `ends`."""
    time, ending = rows.cohort.follow_up
    stays = Stays(ends, time, rows.cohort.treatment.astype(int), len(rows.arms))
    return np.array([stays.leaving(ending == cause) for cause in CAUSES], np.int64)


def rounded(rows: Rows, counts: Array, min_cell: int) -> Array:
    """(causes, arms, intervals) `counts` of some `rows`, each moved to none or at least `min_cell`.

    Running counts are rounded up or down by a secret draw, so many small sites' total is unbiased.
    """
    step, running = max(min_cell, 1), np.cumsum(counts, axis=-1)
    draw, total = rows.random("rounding").random((*counts.shape[:-1], 1)), running[..., -1:]
    moved = np.floor(running / step + draw).astype(np.int64) * step
    # The total stays exact unless it is small, so the last step is the longer.
    last = total // step * step - step
    beyond = running - last >= (1 - draw) * (total - last)
    moved = np.where(total < step, moved, np.where(beyond, total, np.minimum(moved, last)))
    return np.diff(moved, prepend=0)


@dataclass(frozen=True, eq=False)
class RoughExits(Record):
    exits: Array  # (causes, arms, round times), `rounded`


class TimesQuery(SummedQuery[Roster, RoughExits]):
    name = "times"
    sends = (
        "For each arm, about how many patients had the event, had a competing one or were censored "
        "between round times. Each count is rounded, to none or at least min_cell."
    )
    max_rounds = 1
    request = Roster
    reply = RoughExits
    encoding = WHOLE

    def reply_shapes(self, study: Study, request: Roster) -> Shapes:
        return {"exits": (len(CAUSES), len(study.arms), len(round_times(study)))}

    def compute(self, rows: Rows, request: Roster) -> RoughExits:
        times = round_times(rows.study)
        found = rounded(rows, exits(rows, times / times[-1]), request.min_cell)
        return RoughExits(found * counted_sites(request)[rows.place])


TIMES = TimesQuery()


@dataclass(frozen=True, eq=False)
class Cuts(Checked):
    roster: Roster
    times: Array  # each interval's end, in the plan's unit. The last is the horizon.

    @cached_property
    def ends(self) -> Array:
        """The times as shares of the horizon."""
        return np.asarray(self.times / self.times[-1])

    def check(self, site: Witness) -> None:
        horizon = site.rows.study.outcome.horizon
        expect(horizon, "the outcome has no times")
        expect_shape("times", self.times, range(1, MOST_INTERVALS + 1))
        known = (
            np.isin(self.times, round_times(site.rows.study)).all() and self.times[-1] == horizon
        )
        expect(known and np.all(np.diff(self.times) > 0), "a time is not a round one")


@dataclass(frozen=True, eq=False)
class LifeTable(Record):
    rows: Array  # (arms,): those who have an outcome
    exits: Array  # (causes, arms, intervals)
    # (arms, intervals): all the rows of the sites whose follow-up of that arm reaches the interval.
    reached: Array

    @staticmethod
    def shapes(study: Study, intervals: int) -> Shapes:
        """Those of its arrays, for so many `intervals` in a `study`."""
        size = len(study.arms), intervals
        return {"rows": size[:1], "exits": (len(CAUSES), *size), "reached": size}

    @property
    def at_risk(self) -> Array:
        """(arms, 1 + intervals): those still followed and free of events, at 0 and at each end."""
        left = np.cumsum(np.pad(self.exits.sum(axis=0), [(0, 0), (1, 0)]), axis=1)
        return np.asarray(np.maximum(self.rows[:, None] - left, 0))


def life_table(rows: Rows, cuts: Cuts, min_cell: int) -> LifeTable:
    """A site's term of the total, for its `rows` and some `cuts`. Alone, it keeps to `min_cell`."""
    (time, ending), arm, ends = rows.cohort.follow_up, rows.cohort.treatment.astype(int), cuts.ends
    counts, known = exits(rows, ends), ~np.isnan(ending)
    recorded = np.bincount(arm[known], minlength=len(rows.arms))
    reached = np.full(counts.shape[1:], rows.count) * (rows.arms > 0)[:, None]
    if cuts.roster.shares_no_arm[rows.place]:
        small = is_small(counts, min_cell).any(axis=-1, keepdims=True)
        counts = np.where(small, rounded(rows, counts, min_cell), counts)
        recorded = np.where(is_small(rows.arms - recorded, min_cell), rows.arms, recorded)
        recorded = np.where(is_small(recorded, min_cell), 0, recorded)
    else:
        for value in np.flatnonzero(recorded):
            last = np.argmax(np.where(known & (arm == value), time, -1))
            if ending[last] == CENSORED:
                reached[value] *= (ends + np.append(0, ends[:-1])) / 2 < time[last]
    counted = counted_sites(cuts.roster)[rows.place]
    return LifeTable(recorded * counted, counts * counted, reached * counted)


class LifeTableQuery(SummedQuery[Cuts, LifeTable]):
    name = "life_table"
    sends = (
        f"The same counts in up to {MOST_INTERVALS} intervals, and which intervals this site's "
        "follow-up reaches. If no other site has its arms, small counts are rounded. It is asked "
        "again only to name a usable horizon."
    )
    max_rounds = 2
    request = Cuts
    reply = LifeTable
    encoding = WHOLE

    def reply_shapes(self, study: Study, request: Cuts) -> Shapes:
        return LifeTable.shapes(study, len(request.times))

    def compute(self, rows: Rows, request: Cuts) -> LifeTable:
        return life_table(rows, request, request.roster.min_cell)


LIFE_TABLE = LifeTableQuery()
