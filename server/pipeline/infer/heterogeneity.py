"""Whether effects differ: between sites or subgroups, and from one patient to the next."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, ndtr

from causalrff.common.estimands.scores import Score
from causalrff.common.records import Array
from causalrff.common.results.diagnostics import BetweenSites, Heterogeneity
from causalrff.common.results.estimates import Estimate

LEAST_ROWS = 50
# Each fold's scores train the other folds' effects, which doubles the slope's variance. Tuning the
# kernel on all rows adds a little more.
FOLD_DEPENDENCE = 1.5


def cochran(effects: Sequence[Estimate]) -> BetweenSites:
    """Over those with an interval. Its width, not the standard error, allows for small arms."""
    usable = [
        (each.estimate, (each.ci_high - each.ci_low) / (2 * 1.96))
        for each in effects
        if each.ci_low is not None and each.ci_high is not None and each.ci_low < each.ci_high
    ]
    if len(usable) < 2:
        return BetweenSites(sites=len(usable))
    values, errors = np.array(usable).T
    q = float(np.sum(((values - np.average(values, weights=errors**-2)) / errors) ** 2))
    freedom = len(usable) - 1
    share = 1 - freedom / max(q, freedom)
    return BetweenSites(sites=len(usable), q=q, p_value=float(chdtrc(freedom, q)), i_squared=share)


def held_out_slope(products: Array) -> Heterogeneity | None:
    """From the (scores, scores) products over the sites that have both arms."""
    sums = products[Score.ONE]
    # The squared terms are the slope's variance if predictions and scores are unrelated.
    noise = products[Score.COVARIATION, Score.COVARIATION]
    if sums[Score.ONE] < LEAST_ROWS or not (noise > 0 and sums[Score.VARIATION] > 0):
        return None
    z = sums[Score.COVARIATION] / (FOLD_DEPENDENCE * math.sqrt(noise))
    return Heterogeneity(slope=sums[Score.COVARIATION] / sums[Score.VARIATION], p_value=ndtr(-z))
