"""Which covariates share a factor, and so can be proxies. Each has one score, even a category."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from causalrff.common.models.latent.factors import (
    LEAST_COMMUNALITY,
    Factors,
    choose_factors,
    fit_factors,
    most_factors,
)
from causalrff.common.records import Array

_LEVEL = 0.01  # of each test that a covariate is related to the others
_FLAT = 1e-4  # a direction with less than this share of a block's variance is left out


@dataclass(frozen=True)
class ColumnMoments:
    """The covariance of some columns within sites."""

    products: Array  # (columns, columns), summed over rows, with 0 for a missing value
    counts: Array  # (columns, columns): the rows that have both
    rows: float
    covariate: Array  # (columns,): the one that each comes from
    scored: Array  # (columns,): whether it may be part of a proxy's score

    def covariance(self, pairwise: Array) -> Array:
        """Over the rows that have a value, for the `pairwise` columns. The others keep their 0s."""
        own = np.where(pairwise, np.diag(self.counts), self.rows)
        counts = np.where(np.outer(pairwise, pairwise), self.counts, np.minimum.outer(own, own))
        return np.asarray(self.products / np.maximum(counts, 1))


@dataclass(frozen=True)
class Screened:
    proxies: Array  # the covariates
    weights: Array  # (columns, proxies): each one's score, less what the other covariates predict
    factors: Factors


def screen(moments: ColumnMoments, dimension: int | None, most: int) -> Screened | None:
    """The proxies among the scored columns of these `moments`, or None if there are under three.

    Args:
        moments: The study's.
        dimension: The number of z's, if the plan sets it.
        most: The most that there may be.
    """
    proxies = np.unique(moments.covariate[moments.scored])
    while len(proxies) >= 3:
        bases, covariance, rows = _residual_bases(moments, proxies)
        if not (kept := _related(_p_values(bases, bases, covariance, rows), own=True)).all():
            proxies = proxies[kept]
            continue
        weights = _scores(bases, covariance)
        correlation = _positive(weights.T @ covariance @ weights)
        if dimension:
            factors = fit_factors(correlation, min(dimension, most, most_factors(len(proxies))))
        else:
            factors = choose_factors(correlation, rows, most)
        # Choosing a score among r directions gains it about r/rows by chance.
        chance = 2 * np.array([basis.shape[1] - 1 for basis in bases]) / rows
        kept = 1 - factors.noise >= LEAST_COMMUNALITY + chance
        if kept.all() and not dimension and (pair := factors.lone_pair(rows)):
            # Given one of the two, the other's error is independent of the rest again.
            kept[max(pair, key=lambda at: factors.noise[at])] = False
        if kept.all():
            return Screened(proxies, weights, factors)
        proxies = proxies[kept]
    return None


def _residual_bases(moments: ColumnMoments, proxies: Array) -> tuple[list[Array], Array, float]:
    """What other covariates leave of each proxy's columns, the covariance, and the rows left."""
    is_proxy = np.isin(moments.covariate, proxies)
    covariance, every = moments.covariance(is_proxy), np.eye(len(is_proxy))
    own = [
        _basis(every[:, moments.scored & (moments.covariate == at)], covariance) for at in proxies
    ]
    others = [
        _basis(every[:, moments.covariate == at], covariance)
        for at in np.unique(moments.covariate[~is_proxy])
    ]
    # One that says nothing of the proxies would only cost rows.
    related = _related(_p_values(others, own, covariance, moments.rows), own=False)
    given = np.hstack([every[:, :0], *(b for b, kept in zip(others, related, strict=True) if kept)])
    given = _basis(given, covariance)
    bases = [_basis(b - given @ (given.T @ covariance @ b), covariance, 1.0) for b in own]
    return bases, covariance, max(moments.rows - given.shape[1], 2)


def _basis(weights: Array, covariance: Array, scale: float | None = None) -> Array:
    """Uncorrelated combinations of unit variance, of some (columns, any) `weights`."""
    values, axes = np.linalg.eigh(weights.T @ covariance @ weights)
    kept = values > _FLAT * (scale or max(values.max(initial=0), _FLAT))
    return np.asarray(weights @ (axes[:, kept] / np.sqrt(values[kept])))


def _p_values(these: list[Array], those: list[Array], covariance: Array, rows: float) -> Array:
    """For each pair of bases, the test that their canonical correlations are all zero."""
    if not these:
        return np.ones((0, len(those)))
    left, right = (
        np.repeat(np.eye(len(each)), [basis.shape[1] for basis in each], axis=1)
        for each in (these, those)
    )
    squares = left @ (np.hstack(these).T @ covariance @ np.hstack(those)) ** 2 @ right.T
    freedom = np.outer(left.sum(axis=1), right.sum(axis=1))
    return np.asarray(np.clip(chdtrc(np.maximum(freedom, 1), rows * squares), 1e-300, 1))


def _related(p_values: Array, *, own: bool) -> Array:
    """Each row's verdict, by its best pair (Bonferroni) or by all (Fisher), without its `own`."""
    tests = p_values.shape[1] - own
    if own:
        p_values = np.where(np.eye(len(p_values)), 1, p_values)
    combined = chdtrc(2 * tests, -2 * np.log(p_values).sum(axis=1))
    return np.asarray(np.minimum(tests * p_values.min(axis=1), combined) < _LEVEL)


def _scores(bases: list[Array], covariance: Array) -> Array:
    """(columns, proxies): within each basis, the direction that the others say most about."""
    every = np.hstack(bases)
    owner = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
    correlation, scores = every.T @ covariance @ every, []
    for at, basis in enumerate(bases):
        across = correlation[np.ix_(owner == at, owner != at)]
        score = basis @ np.linalg.eigh(across @ across.T)[1][:, -1]
        scores.append(score * np.sign(score[np.argmax(np.abs(score))]))
    return np.column_stack(scores)


def _positive(correlation: Array) -> Array:
    """Copied columns, or pairs seen in different rows, can leave it singular."""
    values, axes = np.linalg.eigh(correlation)
    return np.asarray((axes * np.maximum(values, 10 * _FLAT)) @ axes.T)
