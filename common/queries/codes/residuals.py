"""What a site's own linear regressions, on the covariates and some codes, leave of its patients."""

import numpy as np
from scipy.linalg import cho_solve

from causalrff.common.kernels.inputs import MISSING, VALUE, level_counts, possible_inputs
from causalrff.common.privacy.cells import is_small, pulled_in
from causalrff.common.queries.codes.covariates import padding
from causalrff.common.queries.codes.sums import CodeSums
from causalrff.common.queries.codes.vocabulary import code_table
from causalrff.common.queries.rows import CHUNK_ROWS, Rows
from causalrff.common.records import Array

_ENDS = 0.02, 0.98  # a continuous covariate is pulled in to these quantiles, as in the models


class HomeResiduals:
    """For a site's `rows` that have an outcome, and their `sums`.

    A `min_cell` of patients hides an extreme outcome. With `few_events` in the study's total, the
    site's own must not be few.

    Attributes:
        used: (rows,), in the order of the `sums`.
        has_few_events: Whether few have the event, or few lack it, in an arm.
    """

    def __init__(self, rows: Rows, sums: CodeSums, min_cell: int, few_events: bool) -> None:
        self._sums, self._min_cell, self.used = sums, min_cell, ~np.isnan(sums.outcome)
        at = rows.shuffled[self.used]
        self._covariates = _columns(rows, at)
        arms = sums.in_arm[self.used]
        events = rows.cohort.outcome[at] == np.array([[0], [1]])
        self.has_few_events = bool(
            rows.study.outcome.kind.is_risk and is_small(events * 1 @ arms, min_cell).any()
        )
        outcome = _outcome(rows, at, min_cell) * (not (few_events and self.has_few_events))
        targets = np.column_stack([arms[:, 1:], outcome])
        self._targets = targets - targets.mean(axis=0)

    def given(self, chosen: Array) -> Array:
        """(rows, arms), given the `chosen` codes: each other arm's, and then the outcome's.

        The outcome's are given the arm too.
        """
        codes = self._sums.has[chosen].T.tocsr()[self.used]
        count, width = self._covariates.shape
        pieces = [slice(start, start + CHUNK_ROWS) for start in range(0, count, CHUNK_ROWS)]

        def columns(piece: slice) -> Array:
            return np.hstack([self._covariates[piece], codes[piece].toarray()], dtype=np.float64)

        size = width + len(chosen)
        products, pulls = np.zeros((size, size)), np.zeros((size, self._targets.shape[1]))
        for piece in pieces:
            block = columns(piece)
            products += block.T @ block
            pulls += block.T @ self._targets[piece]
        # A prior that the covariates together explain about half of a target's variance.
        shrunk = np.arange(1, width)
        products[shrunk, shrunk] *= 1 + width / count
        kept, root = _distinct(products, self._min_cell)
        weights = np.zeros(pulls.shape)
        weights[kept] = cho_solve((root, True), pulls[kept])
        left = self._targets - np.vstack([columns(piece) @ weights for piece in pieces])
        left[:, -1] -= left[:, :-1] @ np.linalg.lstsq(left[:, :-1], left[:, -1])[0]
        found = np.zeros((len(self.used), left.shape[1]))
        found[self.used] = left
        return found


def _columns(rows: Rows, at: Array) -> Array:
    """(rows, columns), for those `at` these places: 1, the number of codes, and the covariates."""
    covariate, code = possible_inputs(level_counts(rows.study))
    # As the models will have it. The exact one would hide codes for which theirs cannot stand in.
    counts = (code_table(rows).counts + padding(rows))[at]
    found = [np.ones(len(at), np.float32), _standardised(counts), _standardised(np.log1p(counts))]
    for place, level in zip(covariate[code != 0], code[code != 0], strict=True):
        column = rows.cohort.covariates[at, place]
        if level == VALUE:
            found.append(_standardised(column))
        elif (cell := np.isnan(column) if level == MISSING else column == level).any():
            found.append(cell)
    return np.column_stack(found)


def _standardised(column: Array) -> Array:
    known = column[~np.isnan(column)]
    if not len(known):
        return np.zeros(len(column), np.float32)
    column = np.clip(column, *np.quantile(known, _ENDS))
    scaled = (column - np.nanmean(column)) / (np.nanstd(column) or 1)
    return np.asarray(np.nan_to_num(scaled), np.float32)


def _outcome(rows: Rows, at: Array, min_cell: int) -> Array:
    """(rows,), in units that are alike at every site."""
    outcome = rows.cohort.outcome[at]
    if not rows.study.outcome.kind.is_risk:
        # A site whose outcomes vary more, or are in other units, does not count for more.
        outcome = pulled_in(outcome, min_cell)
        return np.asarray((outcome - outcome.mean()) / (outcome.std() or 1))
    if rows.study.outcome.kind.is_timed:
        time = rows.cohort.follow_up[0][at]
        return np.asarray(outcome - time * outcome.sum() / (time.sum() or 1))
    return np.asarray(outcome)


def _distinct(products: Array, min_cell: int) -> tuple[Array, Array]:
    """The columns that the earlier ones leave `min_cell` of, and their `products`' Cholesky root.

    Any other would fit a few patients by themselves, and their codes would show in the change.
    """
    root, kept = np.zeros(products.shape), []
    for at in range(len(products)):
        left = products[at:, at] - root[at:, :at] @ root[at, :at]
        if left[0] >= min_cell:
            root[at:, at] = left / np.sqrt(left[0])
            kept.append(at)
    return np.array(kept, np.int64), root[np.ix_(kept, kept)]
