"""A survival study's curves, from each arm's noisy steps in risk."""

import numpy as np
from scipy.linalg import block_diag

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.models.fitted import DRAWS
from causalrff.common.models.hazards import rates, widths
from causalrff.common.queries.survival.curves import CurveSums
from causalrff.common.queries.survival.intervals import Intervals
from causalrff.common.queries.survival.levels import Baselines
from causalrff.common.records import Array, triangle, zeros
from causalrff.common.study.cohort import COMPETING, EVENT
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.levels import Levels
from causalrff.server.pipeline.score import NoiseFacts, SurvivalScores


def survival_scores(
    study: Study, intervals: Intervals, final: Array, facts: NoiseFacts, steps: Array, noise: Array
) -> SurvivalScores:
    """Those of a `study` with these `intervals`.

    The curves are tied to the `final` risks, which have these `facts`. Each of the
    (arms, causes × intervals) `steps` has this `noise`.
    """
    size, width = len(intervals.kept), widths(intervals.cuts.ends)
    counted = np.arange(2 * size) < steps.shape[1]
    running = np.kron(np.eye(2), np.tri(size)) * counted
    lost = (np.append(width[1:], 0) + width) / 2  # the trapezium rule
    figures = np.vstack([running, lost @ running[:size]])
    even = (np.arange(2 * size) < size) / size
    tied = np.eye(2 * size) - np.outer(even, size * even)
    steps = np.pad(steps, [(0, 0), (0, np.sum(~counted))]) @ tied.T + np.outer(final, even)
    # Products at every time would drown, so sampling errors are shared out as a multinomial's are.
    shares, risk = (
        np.clip(steps.mean(axis=0), 1e-6, 1) * counted,
        np.clip(final.mean(), 1e-3, 0.999),
    )
    shares /= max(shares.sum(), 1)
    by_time = (np.diag(shares) - np.outer(shares, shares)) / (risk * (1 - risk))
    covariance = np.kron(by_time, facts.sampling) + np.kron(np.outer(even, even), facts.noise)
    covariance += np.kron(tied @ tied.T, noise**2 * np.eye(len(final)))
    figures = np.kron(figures, np.eye(len(final)))
    covariance = figures @ covariance @ figures.T
    sums = np.append(np.ones(len(figures)), figures @ steps.T.ravel())
    adjusted = ScoreMoments(sums, triangle(block_diag(0 * covariance, covariance)))
    none = zeros(ScoreMoments, ScoreMoments.shapes(size * len(final)))
    shapes, crude = (
        intervals.shapes[[EVENT, COMPETING]],
        rates(intervals.table.exits, intervals.exposure),
    )
    draws = shapes[: 1 + bool(study.outcome.competing), None].repeat(1 + DRAWS, axis=1)
    levels = Levels(Baselines(intervals, shapes, crude), draws, intervals.exposure)
    return SurvivalScores(levels, CurveSums(adjusted, none, intervals.table), ())
