"""Whether patients like each one are found in both arms."""

import numpy as np

from causalrff.common.privacy.cells import is_small
from causalrff.common.privacy.withholding import withhold
from causalrff.common.queries.scoring.checks import PROPENSITY_EDGES, WeightSums, percentiles
from causalrff.common.records import Array
from causalrff.common.results.diagnostics import ArmOverlap, Overlap, SiteOverlap
from causalrff.server.pipeline.score import Scores

BINS = 20
SEPARATED_ARMS = 0.99  # a c-statistic from which the covariates all but fix the treatment


def overlap(sites: tuple[str, ...], scores: Scores, arm: int) -> Overlap:
    """Of an `arm` and the reference, over the `sites` compared and at each, from the `scores`."""
    roles, roster, own = scores.scoring.roles, scores.scoring.basis.layout.roster, scores.by_site()
    min_cell, arms = roles.min_cell, withhold(roster.arms, roles.min_cell)

    def entry(weights: WeightSums, spread: Array, rows: int) -> SiteOverlap:
        clipped = float(weights.clipped)
        effective = weights.sums[0] ** 2 / np.maximum(weights.sums[1], 1e-300)
        control, treated = (
            ArmOverlap(effective_rows=size, propensity=tuple(each)) if size else ArmOverlap()
            for size, each in zip(effective[[0, arm]], spread, strict=True)
        )
        few = is_small([clipped, rows - clipped], min_cell).any()
        share = None if few else min(clipped / rows, 1)
        return SiteOverlap(share_clipped=share, control=control, treated=treated)

    by_site = {
        sites[at]: entry(own[at].weights, _of_arm(own[at].percentiles, arm), roster.rows[at])
        if at in own and arms.has_row(at)
        else SiteOverlap()
        for at in np.flatnonzero(roles.compared).tolist()
    }
    if not by_site:
        return Overlap()
    histogram, rows = _of_arm(scores.totals.histogram, arm), roster.rows[roles.compared].sum()
    starts = np.searchsorted(PROPENSITY_EDGES, np.arange(BINS) / BINS - 1e-9)
    control, treated = (
        withhold(counts[:, None], min_cell) for counts in np.add.reduceat(histogram, starts, axis=1)
    )
    return Overlap(
        **vars(entry(scores.totals.weights, percentiles(histogram), rows)),
        c_statistic=c_statistic(histogram),
        histogram={"control": control.row_totals, "treated": treated.row_totals},
        sites=by_site,
    )


def arms_overlap(scores: Scores) -> bool:
    """Whether all do, by the `scores`. Each comparison is also over the other arms' patients."""
    if scores.noise:
        return scores.noise.overlaps
    histograms = scores.totals.histogram
    return max(map(c_statistic, np.split(histograms, len(histograms) // 2))) < SEPARATED_ARMS


def _of_arm(lines: Array, arm: int) -> Array:
    """The reference's and this `arm`'s, of `lines` that stand as the histograms do."""
    return lines[2 * (arm - 1) : 2 * arm]


def c_statistic(histogram: Array) -> float:
    """How often a treated patient's propensity is above a control's, in this `histogram`."""
    control, treated = histogram / np.maximum(histogram.sum(axis=1, keepdims=True), 1)
    return float(treated @ (np.cumsum(control) - control / 2))
