"""The paper's bound on what transfer between sites can gain."""

import numpy as np

from causalrff.common.records import Array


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
