"""Bounds on the bias from a hidden confounder (Chernozhukov and others, 2022).

That bias is the covariance of what the confounder would add to the outcome model and to the
weights. So it is at most the root of the product of their two mean squares.
"""

import math

import numpy as np

from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.scoring.strength import StrengthSums
from causalrff.common.results import Results
from causalrff.common.results.bounds import ConfounderBound
from causalrff.common.results.estimates import WITHHELD
from causalrff.server.pipeline.score import Scores


def with_bounds(results: Results, scores: Scores, strength: StrengthSums | None) -> Results:
    """The `results` that came of these `scores`, with a bound for each benchmark's `strength`."""
    if strength is None:
        return results
    found = [_bound(results, scores, strength, at) for at in range(len(results.study.benchmarks))]
    return results.model_copy(update={"confounder_bounds": found})


def _bound(results: Results, scores: Scores, strength: StrengthSums, at: int) -> ConfounderBound:
    name, effect = results.study.benchmarks[at], results.effects["doubly_robust"]
    if effect.estimate is None or effect.ci_low is None or effect.ci_high is None:
        return ConfounderBound(covariate=name, note=effect.note)
    if scores.scoring.roles.total_guarded:
        return ConfounderBound(covariate=name, note=WITHHELD)
    explained, weighed = float(strength.of_outcome[at]), float(strength.of_weights[at])
    if min(explained, weighed, float(strength.residuals)) <= 0:
        return ConfounderBound(covariate=name, note="it is constant, or too rare for a sum")
    if 2 * weighed >= strength.weights:
        return ConfounderBound(covariate=name, note="it nearly decides the treatment")
    # A confounder can explain no more than all that is left.
    of_outcome = min(explained / float(strength.residuals), 1)
    of_weights = weighed / (float(strength.weights) - weighed)
    sums, squares = scores.totals.weights.sums
    scale = strength.residuals * np.sum(squares / sums**2)  # σ² times the weights' mean square
    unit = outcome_units(scores.scoring.basis.layout)[1]
    # A hidden twin would make up this share of the weights' mean square, its own part included.
    bias = unit * math.sqrt(of_outcome * of_weights / (1 - of_weights) * scale)
    largest = results.study.outcome.kind.largest_effect
    ends = np.array([effect.estimate, effect.estimate, effect.ci_low, effect.ci_high])
    low, high, ci_low, ci_high = np.clip(ends + bias * np.array([-1, 1, -1, 1]), -largest, largest)
    return ConfounderBound(
        covariate=name,
        of_outcome=of_outcome,
        of_weights=of_weights,
        bias=bias,
        low=low,
        high=high,
        ci_low=ci_low,
        ci_high=ci_high,
    )
