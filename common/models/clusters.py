"""How much a row counts in a fit, when the rows of a cluster are alike."""

import numpy as np

from causalrff.common.records import Array


def row_worth(inputs: Array, targets: Array, cluster: Array) -> float:
    """What one row is worth to a slope, where an independent one is worth 1: Moulton's factor.

    A patient's visits may be near copies. Taken as independent, they would teach a model to
    recognise each patient, and it would then fail on any patient who is left out.

    Args:
        inputs: (rows, inputs).
        targets: (rows,).
        cluster: (rows,): each one's code.
    """
    cluster = np.unique(cluster, return_inverse=True)[1]
    sizes = np.bincount(cluster)
    if not inputs.size or sizes.max() == 1:
        return 1.0
    companions = sizes @ (sizes - 1) / len(cluster)

    def correlation(columns: Array) -> float:
        centred = columns - columns.mean(axis=0)
        squares = np.sum(centred**2)
        pairs = sum(np.sum(np.bincount(cluster, each) ** 2) for each in centred.T) - squares
        return float(np.clip(pairs / (companions * squares + 1e-300), 0, 1))

    return float(1 / (1 + companions * correlation(inputs) * correlation(targets[:, None])))


def thinned(order: Array, cluster: Array, worth: float) -> Array:
    """The rows in this `order`, with only as many of each `cluster` as they are `worth`."""
    codes = cluster[order]
    grouped = np.argsort(codes, kind="stable")
    turn = np.empty(len(order), int)
    turn[grouped] = np.arange(len(order)) - np.searchsorted(codes[grouped], codes[grouped])
    return np.asarray(order[turn < np.maximum(np.rint(np.bincount(cluster) * worth), 1)[codes]])
