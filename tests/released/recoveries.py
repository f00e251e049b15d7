"""Two ways to get patients back from what a coordinator is sent.

They use nothing of the package, and take plain arrays, so any release's replies can be put to them.
"""

import numpy as np


def lone_patients(count, means, products):
    """The row of each patient who alone has a 1 in some 0/1 column.

    `count` patients have column `means`, and `products` are their cross-products summed about
    those means. For such a column j, `products[j]` is that one patient's row minus the means.
    Gives a dict from j to the row.
    """
    means, products = np.asarray(means), np.asarray(products)
    lone = np.isclose(count * means, 1) & np.isclose(np.diag(products), 1 - 1 / count)
    return {int(column): means + products[column] for column in np.flatnonzero(lone)}


def row_terms(design, sums):
    """Each row's own term a, from `sums` = `design`ᵀa: a gradient, say, where a is the residual.

    The answer is exact when `design` (rows, features) has no more rows than independent columns.
    """
    return np.linalg.lstsq(np.asarray(design, float).T, np.asarray(sums), rcond=None)[0]


def outcomes_from_weights(design, weights, noise):
    """Every standardised outcome y, from a site's own ridge `weights` on a known `design`.

    With Ψ the design, the weights are Ψᵀa, where (ΨΨᵀ + `noise`·I)a = y.
    """
    return np.asarray(design, float) @ weights + noise * row_terms(design, weights)
