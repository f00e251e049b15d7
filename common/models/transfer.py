"""The transfer kernel: how each site's weights are mixed from everybody's."""

import numpy as np

from causalrff.common.records import Array


def mixing_matrix(factors: Array) -> Array:
    """Λ: the (sites, sites) factors, ones on their diagonal, with every row scaled to length one.

    Site s uses β_s = Σ_v Λ_sv θ_v, so each site has the same prior however much it borrows.
    """
    mixing: Array = factors / np.linalg.norm(factors, axis=1, keepdims=True)
    return mixing


def uniform_factors(sites: int, factor: float) -> Array:
    """One factor for every pair: 1 is a pooled model, and 0 a model for each site."""
    factors = np.full((sites, sites), factor)
    np.fill_diagonal(factors, 1.0)
    return factors


def minimax_lower_bound(rows: Array, factors: Array, covariates: int, frequencies: int) -> float:
    """The floor under any estimator's worst-case error in the latent model's parameters.

    It is √(m(d + 3)·log(2√m)) / (64√B · Σ_s n_s(1 + Σ_{v≠s} λ_sv)²), for m sites of n_s `rows`,
    d `covariates`, B `frequencies` and the (m, m) transfer `factors` λ. It shows how transfer makes
    a site count for more. It is no interval for an effect.
    """
    counts, factors = np.asarray(rows, float), np.asarray(factors, float)
    sites = len(counts)
    borrowed = 1 + factors.sum(axis=1) - np.diag(factors)
    difficulty = np.sqrt(sites * (covariates + 3) * np.log(2 * np.sqrt(sites)))
    return float(difficulty / (64 * np.sqrt(frequencies) * (counts @ borrowed**2)))
