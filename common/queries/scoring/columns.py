"""The covariates as the baseline table and the checks of balance add them up."""

import numpy as np

from causalrff.common.kernels.inputs import VALUE
from causalrff.common.kernels.ranks import UNBOUNDED, RankScale
from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.describe import Basis
from causalrff.common.queries.rows import Chunk, Rows
from causalrff.common.records import Array

_REACH = 2.5  # as a rank scale's fence: times the way from the median to the outer few values


def rare_inputs(basis: Basis) -> Array:
    """(inputs,): those that no reported sum may use, under a `basis`."""
    policy = basis.layout.roster.reporting_min_cell > 1
    return np.asarray(basis.shared.clearance.rare_inputs & policy)


class ReportedColumns:
    """The covariates of a site's `rows` under a `basis`, such that no sum singles out a few.

    Attributes:
        strays: (continuous covariates,): about how many values of each are stray.
    """

    def __init__(self, rows: Rows, basis: Basis) -> None:
        self._rows, self._inputs, self._rare = rows, basis.layout.inputs, rare_inputs(basis)
        inputs, min_cell = self._inputs, basis.layout.roster.reporting_min_cell
        shape = len(rows.arms), len(inputs.ranked)
        self.strays = np.zeros(shape[1])
        self._strays_kept, self._kept = np.zeros(shape[1], bool), np.ones(shape, bool)
        self._filling = np.full(shape, np.nan)
        self._limits = np.tile([-UNBOUNDED, UNBOUNDED], (shape[1], 1))
        for at, (covariate, scale) in enumerate(zip(inputs.ranked, inputs.scales, strict=True)):
            column = rows.cohort.covariates[:, covariate]
            self.strays[at] = np.count_nonzero(scale.is_stray(column))
            # If most are stray, the site has other units, and its mean should show that.
            self._strays_kept[at] = 2 * self.strays[at] > np.count_nonzero(~np.isnan(column))
            self.strays[at] += covariate in rows.coded
            if min_cell < 2:
                continue
            self._limits[at] = _limits(self._without_strays(at, column), scale, min_cell)
            own = (inputs.covariate == covariate) & (inputs.code == VALUE)
            column, voted_on = self._standardised(at, column), inputs.is_indicator[own].any()
            for arm, size in enumerate(rows.arms):
                values = column[(rows.cohort.treatment == arm) & ~np.isnan(column)]
                median = np.median(values) if len(values) else np.nan
                differ = np.count_nonzero(values != median)
                few_have = is_small(len(values), min_cell) and len(values) < size
                few_differ = is_small(differ, min_cell) and 2 * differ < len(values)
                exposes = few_have or (few_differ and not voted_on) or self._rare[own].any()
                self._kept[arm, at] = not exposes
                # Otherwise the count of values would say just how few lack one.
                if is_small(size - len(values), min_cell):
                    self._filling[arm, at] = median

    def continuous(self, chunk: Chunk) -> Array:
        """(rows, continuous covariates) of a `chunk`: pulled in and standardised, or NaN."""
        found, arm = chunk.covariates[:, self._inputs.ranked], chunk.treatment.astype(int)
        for at, column in enumerate(found.T):
            column[:] = self._standardised(at, column)
        found = np.where(np.isnan(found), self._filling[arm], found)
        return np.where(self._kept[arm], found, np.nan)

    def indicators(self, covariates: Array) -> Array:
        """(rows, inputs that are a level or a missing value) of `covariates`. A rare one is 0."""
        inputs = self._inputs
        return np.asarray((inputs.indicators(covariates) & ~self._rare)[:, inputs.code != VALUE])

    def moments(self) -> Array:
        """(3, arms, continuous covariates): the count, sum and summed squares of each."""
        rows = self._rows

        def work(index: int) -> tuple[Array]:
            values = self.continuous(chunk := rows.chunk(index))
            arms = np.equal.outer(range(len(rows.arms)), chunk.treatment).astype(float)
            known, values = ~np.isnan(values), np.nan_to_num(values)
            return (arms @ np.array([known, values, values**2]),)

        return rows.total(work)[0]

    def _standardised(self, at: int, column: Array) -> Array:
        scale, column = self._inputs.scales[at], self._without_strays(at, column)
        return np.asarray((np.clip(column, *self._limits[at]) - scale.mean) / scale.sd)

    def _without_strays(self, at: int, column: Array) -> Array:
        stray = self._inputs.scales[at].is_stray(column) & ~self._strays_kept[at]
        return np.where(stray, np.nan, column)


def _limits(column: Array, scale: RankScale, min_cell: int) -> Array:
    """What a `column` is pulled in to, so that no few values outweigh the others in a sum.

    A small study's fence is close, and would spoil the means. The site's own values may widen it.
    """
    values = column[~np.isnan(column)]
    if len(values) < min_cell:
        return scale.fence
    places = [min_cell - 1, len(values) - min_cell]
    low, high = scale.median + _REACH * (np.partition(values, places)[places] - scale.median)
    return np.array([min(low, scale.fence[0]), max(high, scale.fence[1])])


def reported_columns(rows: Rows, basis: Basis) -> tuple[ReportedColumns, Array]:
    """The columns of a site's `rows` under a `basis`, and their `moments`, worked out once."""

    def make() -> tuple[ReportedColumns, Array]:
        columns = ReportedColumns(rows, basis)
        return columns, columns.moments()

    return rows.latest("reported columns", basis.digest, make)
