"""Cut the time up to a survival study's horizon into intervals, and refuse one that few reach."""

import numpy as np

from causalrff.common.errors import InputError
from causalrff.common.privacy.cells import LEAST_MIN_CELL
from causalrff.common.queries.census import Roster
from causalrff.common.queries.survival.intervals import MERGE, IntervalClaim, Intervals
from causalrff.common.queries.survival.life_table import (
    LIFE_TABLE,
    MOST_INTERVALS,
    TIMES,
    Cuts,
    LifeTable,
    round_times,
)
from causalrff.common.records import Array
from causalrff.common.study.cohort import CENSORED, EVENT
from causalrff.server.pipeline.session import Session

# In multiples of min_cell, in each arm. One of three sites can then take its own events off an
# interval, and seldom leave so few that it must be joined to the next.
_EVENTS_WANTED = 2
_CENSORED_FOR_EACH = 50  # of those still followed: the largest weight that a patient is given
_HARMLESS_CENSORING = 0.05  # of an arm, whose risk is then known to 5 points whatever befell them
# Under [privacy], few and fixed: short where events crowd at first, and where follow-up ends.
_NOISY_ENDS = [0.04, 0.12, 0.25, 0.4, 0.6, 0.8, 0.92]


def cut_time(session: Session, roster: Roster) -> Intervals:
    """The intervals for the `session`'s study, whose sites are in this `roster`."""
    if session.study.privacy:
        horizon = session.study.outcome.horizon or 0
        ends = [float(f"{horizon * share:.2g}") for share in _NOISY_ENDS]
        cuts = Cuts(roster, np.array([*ends, horizon], float))
        total = session.total(LIFE_TABLE, cuts)
        return Intervals(
            IntervalClaim(cuts, total.value, total.receipts), np.arange(len(cuts.times))
        )
    times, rough = round_times(session.study), session.total(TIMES, roster).value
    cuts = Cuts(roster, times[_even_cuts(rough.exits, times, _EVENTS_WANTED * roster.min_cell)])
    total = session.total(LIFE_TABLE, cuts)
    if not _usable(total.value)[-1]:
        grid = LifeTable(total.value.rows, rough.exits, 0 * rough.exits[0])
        raise _too_long(session, roster, int(np.sum(_usable(grid))))
    claim = IntervalClaim(cuts, total.value, total.receipts)
    against = session.total(MERGE, claim).value.against
    return Intervals(claim, np.append(np.flatnonzero(against[:-1] == 0), len(against) - 1))


def _even_cuts(exits: Array, times: Array, least: int) -> Array:
    """Which `times` to cut at, for about equal shares of the events, of all exits and of time."""
    events, left = np.cumsum(exits[EVENT], axis=1), np.cumsum(exits.sum(axis=(0, 1)))
    way = np.mean([each / max(each[-1], 1e-300) for each in (events.sum(0), left, times)], axis=0)
    # An arm without events has no small cell, and so holds back no cut.
    events = events[(events[:, -1] > 0) | ~events.any()]
    found: list[int] = []
    before, reached = np.zeros(len(events)), 0.0
    for at in range(len(times) - 1):
        enough = min(*(events[:, at] - before), *(events[:, -1] - events[:, at])) >= least
        if enough and (step := np.floor(way[at] * MOST_INTERVALS)) > reached:
            found, before, reached = [*found, at], events[:, at], step
    return np.array([*found[: MOST_INTERVALS - 1], len(times) - 1])


def _usable(table: LifeTable, margin: int = 0) -> Array:
    """(intervals,): whether a risk can be estimated at each end, with a `margin` of patients."""
    censored, rows = np.cumsum(table.exits[CENSORED], axis=1), table.rows[:, None]
    followed = table.at_risk[:, 1:] - margin
    enough = (followed >= LEAST_MIN_CELL) & (followed * _CENSORED_FOR_EACH >= censored)
    # An arm this small gets no interval anyway.
    excused = (censored <= _HARMLESS_CENSORING * rows) | (rows < 2 * LEAST_MIN_CELL)
    return np.asarray((enough | excused).all(axis=0))


def _too_long(session: Session, roster: Roster, about: int) -> InputError:
    """The error, once the counts are exact near the last usable time, which is `about` this far."""
    outcome = session.study.outcome
    times, steps = round_times(session.study), [-32, -16, -8, -5, -3, -2, -1, 0, 1, 2, 4]
    near = np.unique(np.clip(about + np.array(steps), 0, len(times) - 2))
    cuts = Cuts(roster, times[np.append(near, -1)])
    # A lone site rounds its counts.
    margin = roster.min_cell * bool(roster.shares_no_arm.any())
    usable = cuts.times[_usable(session.total(LIFE_TABLE, cuts).value, margin)]
    mend = (
        f"Check that the times are in {outcome.time_unit}, or shorten outcome.horizon a great deal."
    )
    if len(usable):
        mend = (
            f"The longest usable horizon is {usable[-1]:g} {outcome.time_unit}. Set "
            f"outcome.horizon to that or less, or check that the times are in {outcome.time_unit}."
        )
    return InputError(
        f"hardly anybody in an arm is followed to the horizon of {outcome.horizon:g} "
        f"{outcome.time_unit}, so its risk cannot be estimated. {mend}"
    )
