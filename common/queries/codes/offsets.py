"""What all of a site's codes, however rare, add to each patient's expected outcome.

Totals cannot choose a code that few patients have, yet many such codes can confound together. So a
site regresses its outcome model's residuals on every code that it has. The weights stay at home.
"""

from collections.abc import Callable, Iterator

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
_TELLING = 0.5  # a correlation with an arm, at which a code adds a third to the variance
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

    A residual is NaN where the outcome is not used.
    """
    return CodeRidge(rows, residuals, min_cell).offsets()


class CodeRidge:
    """The regressions behind `code_offsets`, for the `residuals` of some `rows`.

    There are none unless `min_cell` rows with a residual in each arm have a code, since the offsets
    would be those few patients' residuals.
    """

    def __init__(self, rows: Rows, residuals: Array, min_cell: int) -> None:
        self._order = order = rows.shuffled
        self._left, self._folds = residuals[order], _folds(rows)
        self._known = known = ~np.isnan(self._left)
        in_arm = np.equal.outer(rows.cohort.treatment[order], range(len(rows.arms)))
        codes = code_table(rows).has.T.tocsr()[order].astype(np.float64)
        self._codes = codes = codes[:, ~_tells_the_arm(codes, in_arm)]
        self._means = codes.mean(axis=0)
        # Beside the arms, or the codes of the treated would take the blame for the model's bias.
        self._columns = scipy.sparse.hstack([codes, scipy.sparse.csr_array(in_arm)], format="csr")
        self._is_fitted = in_arm[known & (np.diff(codes.indptr) > 0)].sum(axis=0).min() >= min_cell
        if self._is_fitted:
            self._left[known] = pulled_in(self._left[known], min_cell)

    def offsets(self) -> Array:
        """(rows,)"""
        found = np.zeros(len(self._order))
        for inside, others in self._splits():
            columns = self._columns[others]
            weights = _ridge(columns, columns.T @ self._left[others])[: len(self._means)]
            found[self._order[inside]] = self._codes[inside] @ weights - self._means @ weights
        return found

    def influence(self, slopes: Array) -> Array:
        """(rows,): each residual's part in the sum of the offsets times these (rows,) `slopes`."""
        found, slopes = np.zeros(len(self._order)), slopes[self._order]
        for inside, others in self._splits():
            columns, pulls = self._columns[others], np.zeros(self._columns.shape[1])
            own = slopes[inside]
            pulls[: len(self._means)] = own @ self._codes[inside] - own.sum() * self._means
            found[self._order[others]] += columns @ _ridge(columns, pulls) * self._left[others]
        return found

    def _splits(self) -> Iterator[tuple[Array, Array]]:
        for fold in range(_FOLDS * int(self._is_fitted)):
            yield self._folds == fold, self._known & (self._folds != fold)


def _tells_the_arm(codes: "scipy.sparse.csr_array", in_arm: Array) -> Array:
    """(codes,): those that nearly say who is `in_arm`, as a treatment's own code does.

    Such a code's weight would rest on the few whom it gets wrong, and add their noise to an arm.
    """
    shares, of_arms = codes.mean(axis=0), in_arm.mean(axis=0)
    covariance = codes.T @ (in_arm - of_arms) / len(in_arm)
    spread = np.outer(shares * (1 - shares), of_arms * (1 - of_arms))
    return np.asarray(np.any(covariance**2 > _TELLING**2 * spread + 1e-12, axis=1))


def _folds(rows: Rows) -> Array:
    """(rows,), in the order of `Rows.shuffled`. A cluster's rows have the same."""
    if rows.cohort.cluster is None:
        return np.arange(rows.count) % _FOLDS
    _, first, unit = np.unique(rows.cohort.cluster[rows.shuffled], True, True)
    return np.asarray(np.argsort(np.argsort(first))[unit] % _FOLDS)


def _ridge(columns: "scipy.sparse.csr_array", pulls: Array) -> Array:
    """The weights of some `columns` of zeros and ones, given their `pulls` on a target."""
    from scipy.sparse.linalg import LinearOperator, cg

    turned, size = columns.T, columns.shape[1]
    products = LinearOperator((size, size), lambda v: turned @ (columns @ v) + _PENALTY * v)
    scales = scipy.sparse.diags_array(1 / (columns.sum(axis=0) + _PENALTY))
    return np.asarray(cg(products, pulls, rtol=_TOLERANCE, M=scales)[0])
