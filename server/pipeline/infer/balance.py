"""Standardised differences between the arms, over the sites that have both."""

import numpy as np

from causalrff.common.records import Array
from causalrff.common.results.diagnostics import IMBALANCE, Balance, Kind
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.infer.patients import Census, pooled
from causalrff.server.pipeline.infer.sums import Sums
from causalrff.server.pipeline.infer.withholding import withhold


def balance(description: Description, sums: Sums, census: Census) -> list[Balance]:
    """As in the heads, a gap counts as the pooled mean, and has a line of its own."""
    used, scaling, overall = description.two_armed, description.scaling, description.mean[:-1]
    present = description.present[used]
    means, variances = pooled(present, description.means[used], description.squares[used])
    filled = present.sum(axis=0) / description.counts[used].sum(axis=0)[:, None]
    before = overall + filled * (means - overall)
    weights = np.maximum(sums.weights[used, :, :1].sum(axis=0), 1e-300)
    after = before.copy()
    inputs = sums.weighted_inputs[used].sum(axis=0) / weights
    after[:, scaling.kept] = scaling.centre + scaling.scale * inputs
    both = np.array([before, after])  # (2, arms, columns)

    lines = []
    for tally in census.tallies:
        name, counts = tally.covariate, tally.counts.sum(axis=0).T
        shown = withhold(counts, census.min_cell)
        values = both[:, :, tally.columns]
        if tally.levels:
            shares = np.concatenate([1 - values.sum(axis=2, keepdims=True), values], axis=2)
            # Of two levels, either says it all.
            for at in range(len(tally.levels) == 2, len(tally.levels)):
                if 0 < counts[at].sum() < counts[:-1].sum():
                    found = _standardised(shares[:, :, at])
                    lines.append(_line(name, "level", tally.levels[at], found, shown.has_row(at)))
        elif tally.columns[0] in scaling.kept:
            found = _standardised(values[:, :, 0], variances[:, tally.columns[0]])
            lines.append(_line(name, "continuous", None, found, True))
        if tally.gap_column in scaling.kept:
            found = _standardised(both[:, :, tally.gap_column])
            lines.append(_line(name, "missing", None, found, shown.has_row(-1)))
    return lines


def _standardised(means: Array, variances: Array | None = None) -> list[float | None]:
    """Both differences have the unweighted spread below them, so that only the means move."""
    if variances is None:
        variances = means[0] * (1 - means[0])
    gaps, sd = means[:, 1] - means[:, 0], np.sqrt(max(variances.mean(), 0))
    if sd <= 1e-7 * abs(gaps[0]) or not sd:
        return [None, None] if abs(gaps[0]) > 0 else [0.0, 0.0]
    return list(gaps / sd)


def _line(
    covariate: str, kind: Kind, level: str | None, found: list[float | None], shown: bool
) -> Balance:
    flagged = found[1] is None or bool(abs(found[1]) > IMBALANCE)
    before, after = found if shown else (None, None)
    return Balance(
        covariate=covariate, kind=kind, level=level, before=before, after=after, flagged=flagged
    )
