"""Give a survival study's fitted relative hazards their baselines, from totals of time at risk."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.fitted import DRAWS
from causalrff.common.models.hazards import log_levels, rates
from causalrff.common.queries.survival.levels import LEVELS, Baselines, LevelRequest
from causalrff.common.records import Array, Record
from causalrff.common.study.cohort import COMPETING, EVENT
from causalrff.server.pipeline.fit import Fit
from causalrff.server.pipeline.session import Session


@dataclass(frozen=True, eq=False)
class Levels(Record):
    baselines: Baselines
    draws: Array  # as `SurvivalModel.levels`
    exposure: Array  # (arms, intervals)


def estimate_levels(session: Session, fitted: Fit) -> Levels:
    """Those of the `session`'s `fitted` models."""
    requests = fitted.requests(LevelRequest)
    total = session.totals(LEVELS, requests)[session.everybody].value
    intervals = requests[0].intervals
    exits, causes = intervals.table.exits, [EVENT, COMPETING][: 1 + bool(fitted.competing)]
    random = np.random.default_rng(0)  # so that no seed moves an interval
    draws = np.array(
        [
            [_draws(*each, random) for each in zip(exits[cause], weighted, strict=True)]
            for cause, weighted in zip(causes, total.weighted, strict=False)
        ]
    ).swapaxes(1, 2)
    adjusted = np.zeros(total.weighted.shape)
    adjusted[: len(causes)] = draws[:, 0]
    return Levels(Baselines(intervals, adjusted, rates(exits, total.plain)), draws, total.plain)


def _draws(events: Array, exposure: Array, random: np.random.Generator) -> Array:
    """(1 + draws, intervals). Only their shape varies: the weights hold an arm's overall rate."""
    found = log_levels(events, exposure)
    moves = random.standard_normal((DRAWS, len(events))) @ np.linalg.cholesky(found.covariance).T
    moves -= np.average(moves, axis=1, weights=(exposure + 1e-9) * np.exp(found.mean))[:, None]
    return np.asarray(np.exp(np.vstack([found.mean, found.mean + moves])))
