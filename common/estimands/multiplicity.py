"""Inference across several outcomes: Holm's p-values, and calibration by negative controls."""

import numpy as np

from causalrff.common.records import Array


def holm(p_values: Array) -> Array:
    """These `p_values`, adjusted by Holm's (1979) step-down rule."""
    order, adjusted = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.asarray(np.minimum(adjusted, 1))


def empirical_null(z_scores: Array) -> tuple[float, float]:
    """The centre and the scale of one more error like these `z_scores` of negative controls.

    Both are in standard errors, which is the one unit that outcomes of any type share. The error is
    Student's, with one degree of freedom fewer than there are controls. Controls that agree better
    than chance allows do not narrow it.
    """
    spread = max(float(np.std(z_scores, ddof=1)), 1)
    return float(np.mean(z_scores)), spread * (1 + 1 / len(z_scores)) ** 0.5
