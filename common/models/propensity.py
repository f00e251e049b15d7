"""The probability of every arm, from each other arm's against the reference alone."""

import numpy as np

from causalrff.common.records import Array

_LEAST = 1e-16  # so that two arms which both seem certain share the probability


def arm_probabilities(pairwise: Array) -> Array:
    """(rows, arms), from the (rows, other arms) `pairwise` ones, e_a / (e_0 + e_a)."""
    rest = np.maximum(1 - pairwise, _LEAST)
    own = np.eye(pairwise.shape[1] + 1, dtype=bool)[:, 1:]
    # The odds against the reference, over a common denominator.
    products = np.where(own, pairwise[:, None], rest[:, None]).prod(axis=2)
    return np.asarray(products / products.sum(axis=1, keepdims=True))


def pairwise_probabilities(probabilities: Array) -> Array:
    """What `arm_probabilities` takes, from the (rows, arms) `probabilities` that it gives."""
    others = probabilities[:, 1:]
    return np.asarray(others / np.maximum(probabilities[:, :1] + others, 1e-300))


def pairwise_targets(arm: Array, other: int) -> Array:
    """(rows,): 1 for each `arm` that is the `other`, 0 for the reference, and NaN for the rest."""
    return np.where(np.isin(arm, [0, other]), arm == other, np.nan)
