"""Whether effects differ: between sites or subgroups, and from one patient to the next."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc, ndtr

from causalrff.common.estimands.meta_analysis import cochran, random_effects
from causalrff.common.queries.scoring.subgroups import SubgroupSums
from causalrff.common.records import Array, symmetric
from causalrff.common.results.diagnostics import BetweenSites, Heterogeneity
from causalrff.server.pipeline.infer.contrasts import Uncertain, quantile

LEAST_ROWS = 50  # for the normal approximation to the test of patients' effects


def between_sites(effects: Sequence[Uncertain]) -> BetweenSites:
    """How the sites' `effects` differ, and what that means for a site like them."""
    effects = [each for each in effects if each.std_error > 0]
    sites = len(effects)
    if sites < 2:
        return BetweenSites(sites=sites)
    values = np.array([each.value for each in effects])
    # The tests take variances as known, so one from a small arm is widened as its interval is.
    variances = np.array([(each.margin / quantile(math.inf)) ** 2 for each in effects])
    (q, p_value, i_squared), found = cochran(values, variances), random_effects(values, variances)
    prediction = None
    if sites > 2:
        margin = Uncertain(0, math.sqrt(found.tau2 + found.std_error**2), sites - 2).margin
        prediction = found.mean - margin, found.mean + margin
    return BetweenSites(
        sites=sites,
        q=q,
        p_value=p_value,
        i_squared=i_squared,
        tau2=found.tau2,
        random_effects=Uncertain(found.mean, found.std_error, sites - 1).reported(None),
        prediction_interval=prediction,
    )


def interaction(sums: SubgroupSums, usable: Sequence[bool], arm: int = 1) -> float | None:
    """The p-value that an `arm` has one effect within each site in the `sums`' `usable` levels."""
    tested = np.outer(usable, np.arange(len(sums.departures) // len(usable)) == arm - 1).ravel()
    variances, directions = np.linalg.eigh(symmetric(sums.products)[np.ix_(tested, tested)])
    # Departures add up to zero, and levels that never share a site have none at all.
    kept = variances > 1e-9 * max(variances.max(initial=0), 1)
    if sum(usable) < 2 or not kept.any():
        return None
    squares = (sums.departures[tested] @ directions[:, kept]) ** 2 / variances[kept]
    return float(chdtrc(kept.sum(), squares.sum()))


def held_out_slope(sums: Array, rows: float) -> Heterogeneity | None:
    """The test of patients' effects, from one arm's `slope_sums` over so many `rows`.

    A held-out effect is Σ L_ij·ε_j over the other rows j. So where effects do not vary, the summed
    products are Σ L_ij·ε_i·ε_j, in which each pair of rows comes twice. Their variance is then
    Σ(L_ij² + L_ij·L_ji)·σ⁴, which is at most twice what the products' squares estimate.
    """
    products, squares, variation = sums
    if rows < LEAST_ROWS or not (squares > 0 and variation > 0):
        return None
    return Heterogeneity(slope=products / variation, p_value=ndtr(-products / (2 * squares) ** 0.5))
