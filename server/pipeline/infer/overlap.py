"""Whether patients like each one are found in both arms."""

import numpy as np

from causalrff.common.queries.summarise import PROPENSITY_EDGES
from causalrff.common.records import Array
from causalrff.common.results.diagnostics import ArmOverlap, Overlap, SiteOverlap
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.infer.sums import Sums
from causalrff.server.pipeline.infer.withholding import withhold

BINS = 20
NO_OVERLAP = 0.99  # a c-statistic from which the covariates all but fix the treatment


def overlap(sites: tuple[str, ...], description: Description, sums: Sums) -> Overlap:
    used, min_cell = description.two_armed, int(description.min_cell.max())
    histograms, weights, clipped = sums.histogram[used], sums.weights[used], sums.clipped[used]
    rows, arms = description.rows[used], withhold(description.counts, min_cell)
    shown = withhold(np.column_stack([clipped, rows - clipped]), min_cell)
    by_site = {
        sites[site]: SiteOverlap(
            share_clipped=clipped[at] / rows[at] if shown.has_row(at) else None,
            control=_arm(histograms[at, 0], weights[at, 0]),
            treated=_arm(histograms[at, 1], weights[at, 1]),
        )
        if arms.has_row(site)
        else SiteOverlap()
        for at, site in enumerate(np.flatnonzero(used).tolist())
    }
    histogram, weight = histograms.sum(axis=0), weights.sum(axis=0)
    starts = np.searchsorted(PROPENSITY_EDGES, np.arange(BINS) / BINS - 1e-9)
    control, treated = (
        withhold(counts[:, None], min_cell) for counts in np.add.reduceat(histogram, starts, axis=1)
    )
    if None in (control.total, treated.total):
        return Overlap(sites=by_site)
    return Overlap(
        share_clipped=None if shown.column_totals[0] is None else clipped.sum() / rows.sum(),
        control=_arm(histogram[0], weight[0]),
        treated=_arm(histogram[1], weight[1]),
        c_statistic=c_statistic(histogram),
        histogram={"control": control.row_totals, "treated": treated.row_totals},
        sites=by_site,
    )


def c_statistic(histogram: Array) -> float:
    """How often a treated patient's chance of treatment is above a control's; ties count half."""
    control, treated = histogram / np.maximum(histogram.sum(axis=1, keepdims=True), 1)
    return float(treated @ (np.cumsum(control) - control / 2))


def _arm(histogram: Array, weights: Array) -> ArmOverlap:
    below = np.append(0, np.cumsum(histogram)) / max(histogram.sum(), 1)
    low, middle, high = np.interp([0.1, 0.5, 0.9], below, PROPENSITY_EDGES)
    effective = weights[0] ** 2 / weights[1] if weights[1] else 0.0
    return ArmOverlap(effective_rows=effective, propensity=(low, middle, high))
