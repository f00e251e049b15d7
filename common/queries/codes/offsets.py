"""What all of a site's codes, however rare, add to each patient's expected outcome.

Totals cannot choose a code that few patients have, yet many such codes can confound together. So a
site regresses its outcome model's residuals on every code that it has. The weights stay at home.
"""

from collections.abc import Callable

import numpy as np
import scipy  # which loads its slow sparse only when that is used

from causalrff.common.estimands.scores import Nuisances
from causalrff.common.privacy.cells import pulled_in
from causalrff.common.queries.codes.vocabulary import code_table
from causalrff.common.queries.rows import Rows
from causalrff.common.records import Array

_FOLDS = 5
# In patients. What is shrunk away goes on confounding: with two codes for three patients, a penalty
# of 1 left 44% of the bias, 0.3 left 20%, and this 1%.
_PENALTY = 0.1
_TOLERANCE = 1e-3  # the share of the codes' summed residuals that may be left unfitted


def residuals_of(rows: Rows, patients: Callable[[int], Nuisances]) -> Array:
    """(rows,), or NaN: those of a site's `rows`, given the `patients` of each chunk."""

    def work(index: int) -> Array:
        chunk = patients(index)
        return np.asarray(chunk.outcome - chunk.expected[chunk.in_arm])

    found = np.empty(rows.count)
    found[rows.leading(rows.chunks)] = np.concatenate(list(rows.map(work)))
    return found


def code_offsets(rows: Rows, residuals: Array, min_cell: int) -> Array:
    """(rows,), each from a fit without that row or its cluster, to the `residuals` of some `rows`.

    A residual is NaN where the outcome is not used. All offsets are zero unless `min_cell` of the
    others in each arm have a code, since they would be those few patients' residuals.
    """
    order, offsets = rows.shuffled, np.zeros(rows.count)
    codes = code_table(rows).has.T.tocsr()[order].astype(np.float64)
    in_arm = np.equal.outer(rows.cohort.treatment[order], range(len(rows.arms)))
    left = residuals[order]
    known = ~np.isnan(left)
    if in_arm[known & (np.diff(codes.indptr) > 0)].sum(axis=0).min() < min_cell:
        return offsets
    left[known] = pulled_in(left[known], min_cell)
    # Beside the arms, or else the codes of the treated would take the blame for the model's bias.
    columns = scipy.sparse.hstack([codes, scipy.sparse.csr_array(in_arm)], format="csr")
    folds, means = _folds(rows), codes.mean(axis=0)
    for fold in range(_FOLDS):
        inside, others = folds == fold, known & (folds != fold)
        weights = _ridge(columns[others], left[others])[: codes.shape[1]]
        offsets[order[inside]] = codes[inside] @ weights - means @ weights
    return offsets


def _folds(rows: Rows) -> Array:
    """(rows,), in the order of `Rows.shuffled`. A cluster's rows have the same."""
    if rows.cohort.cluster is None:
        return np.arange(rows.count) % _FOLDS
    _, first, unit = np.unique(rows.cohort.cluster[rows.shuffled], True, True)
    return np.asarray(np.argsort(np.argsort(first))[unit] % _FOLDS)


def _ridge(columns: "scipy.sparse.csr_array", targets: Array) -> Array:
    """The weights of some `columns` of zeros and ones for these `targets`."""
    from scipy.sparse.linalg import LinearOperator, cg

    turned, size = columns.T, columns.shape[1]
    products = LinearOperator((size, size), lambda v: turned @ (columns @ v) + _PENALTY * v)
    scales = scipy.sparse.diags_array(1 / (columns.sum(axis=0) + _PENALTY))
    return np.asarray(cg(products, turned @ targets, rtol=_TOLERANCE, M=scales)[0])
