"""Rows that are exact copies of others, far beyond chance, as a faulty join or export leaves."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from causalrff.common.records import Array

_BLOCK_ROWS = 2**15  # so that a row's columns are still in the processor's cache
_LEAST_REPEATED = 10  # distinct rows
_LEAST_MULTIPLIED = 30  # that so many all have an even count by chance is about 1 in 10⁹


def copied_rows(columns: Sequence[Array]) -> Array | None:
    """For each row of `columns`, the first row like it; or None if chance explains the copies.

    Patients with few, coarse covariates often agree in every column. But then many more agree in
    all columns but one, and their number says how many exact matches chance would give.
    """
    every = np.zeros(len(columns[0]), dtype=np.uint64)
    for start in range(0, len(every), _BLOCK_ROWS):
        for at, column in enumerate(columns):
            every[start : start + _BLOCK_ROWS] += _hashed(column[start : start + _BLOCK_ROWS], at)
    ordered = np.sort(every)
    if (ordered[1:] == ordered[:-1]).sum() < _LEAST_REPEATED:
        return None
    first = pl.Series(every).arg_unique().to_numpy()
    first = first[every[first].argsort()]
    keys, counts = np.unique_counts(ordered)
    multiplied = len(counts) >= _LEAST_MULTIPLIED and np.gcd.reduce(counts) > 1
    if multiplied or (
        _beyond_chance(int((counts > 1).sum()), keys, first, columns)
        and _evenly_spread(counts, first, columns)
    ):
        return np.asarray(first[np.searchsorted(keys, every)])
    return None


def _beyond_chance(repeated: int, keys: Array, first: Array, columns: Sequence[Array]) -> bool:
    """The margins of 10 and 100 allow for columns that go together, as treatment and age do."""
    if repeated < _LEAST_REPEATED:
        return False
    if_independent = all_pairs = len(keys) * (len(keys) - 1) / 2
    for at, column in enumerate(columns):
        own = _hashed(column[first], at)
        agreeing = _equal_pairs(own) / all_pairs
        if_independent *= agreeing
        if agreeing < 1 and repeated < 10 * _equal_pairs(keys - own) * agreeing / (1 - agreeing):
            return False
        # Where the other columns nearly fix this one, its neighbouring values tell more.
        if (
            repeated
            < 10 * np.isin(keys - own + _hashed(_next_up(column[first]), at), keys).sum() / 2
        ):
            return False
    return repeated > 100 * if_independent


def _evenly_spread(counts: Array, first: Array, columns: Sequence[Array]) -> bool:
    """Chance repeats the commonest kinds of patient, while a fault repeats the rarest as well."""
    commonness = np.zeros(len(first))
    for at, column in enumerate(columns):
        values = np.unique_all(_hashed(column, at))
        commonness += np.log(values.counts[values.inverse_indices[first]] - counts + 1)
    rarest = commonness <= np.quantile(commonness, 1 / 3)
    return bool((counts[rarest] > 1).mean() > (counts > 1).mean() / 2)


def _next_up(column: Array) -> Array:
    """Each value's successor, if it is only one step of the column's rounding away."""
    values = np.unique(column[~np.isnan(column)])
    steps = np.diff(values, append=np.inf)
    successors = np.where(steps < 1.5 * steps.min(initial=np.inf), np.roll(values, -1), np.inf)
    return np.append(successors, np.inf)[np.searchsorted(values, column)]


def _equal_pairs(keys: Array) -> float:
    counts = np.unique_counts(keys).counts
    return float(counts @ (counts - 1) / 2)


def _hashed(column: Array, place: int) -> Array:
    """A row's key is the sum of these, so that taking one away ignores its column."""
    return pl.Series(column).hash(place).to_numpy()
