"""Factor analysis, the screening of proxies, and each row's influence on V."""

import numpy as np
import pytest

from causalrff.common.models.latent.bias import MetropolisSampler
from causalrff.common.models.latent.factors import fit_factors, misfit
from causalrff.common.models.latent.measurement import Measurement
from causalrff.common.models.latent.screening import ColumnMoments, screen
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import triangle
from tests.gradients import check_gradient

ROWS = 3000


def signs(factors, each=4, seed=0):
    random = np.random.default_rng(seed)
    z = random.standard_normal((ROWS, factors)) * np.linspace(1, 1.5, factors)
    x = np.repeat(z, each, axis=1) + random.standard_normal((ROWS, factors * each))
    return (x - x.mean(axis=0)) / x.std(axis=0)


def screened(x, covariate=None, dimension=None):
    x, size = x - x.mean(axis=0), x.shape[1]
    covariate = np.arange(size) if covariate is None else covariate
    moments = ColumnMoments(
        x.T @ x, np.full((size, size), ROWS), ROWS, covariate, np.ones(size, bool)
    )
    return screen(moments, dimension, 8)


def test_the_misfit_s_gradient():
    correlation = np.corrcoef(signs(2).T)
    check_gradient(lambda point: misfit(point, correlation, 2), np.linspace(-1, -0.3, 8))


@pytest.mark.parametrize("factors", [1, 2, 3])
def test_the_dimension_is_found_whatever_noise_levels_are_added(factors):
    levels = np.random.default_rng(1).integers(0, 100, (ROWS, 3, 1)) == np.arange(99)
    covariate = np.append(np.arange(4 * factors), np.repeat([50, 51, 52], 99))
    found = screened(np.hstack([signs(factors), levels.reshape(ROWS, -1)]), covariate)
    assert found.proxies.tolist() == list(range(4 * factors))
    assert found.factors.loadings.shape[1] == factors
    assert found.factors.noise[:4] == pytest.approx(0.5, abs=0.05)


def test_two_covariates_cannot_show_a_factor():
    pair = signs(1, each=2, seed=1)
    assert screened(np.hstack([pair, np.random.default_rng(2).standard_normal((ROWS, 4))])) is None
    assert screened(np.hstack([signs(1, each=6), pair])).proxies.tolist() == list(range(6))


def test_the_plan_s_dimension_is_used_as_far_as_it_is_identified():
    assert screened(signs(2), dimension=1).factors.loadings.shape[1] == 1
    assert screened(signs(2), dimension=5).factors.loadings.shape[1] == 3


def test_a_row_s_influence_on_the_unknown_part_is_what_a_refit_gives():
    x, every, none = signs(2), np.arange(8), np.full(8, -1)
    factors = fit_factors(np.corrcoef(x.T), 2)
    loadings, noise = factors.loadings, factors.noise
    measurement = Measurement(
        every, none, 0 * noise, np.eye(8), every, none, loadings, noise, every[:0]
    )
    model = loadings @ loadings.T + np.diag(noise)
    to_mean = np.linalg.solve(model, loadings)

    def unknown(covariance):
        sd = np.sqrt(np.diag(covariance))
        errors = fit_factors(covariance / np.outer(sd, sd), 2).noise * sd**2
        whole, part = to_mean.T @ covariance @ to_mean, to_mean.T * errors @ to_mean
        return triangle(whole @ np.linalg.solve(whole - part, whole) - whole)

    found = measurement.influence(x[:3], 0 * noise, np.ones((8, 8)))
    for row, slopes in zip(x, found, strict=False):
        move = 2e-3 * (np.outer(row, row) - model)
        assert slopes == pytest.approx(
            (unknown(model + move) - unknown(model - move)) / 4e-3, abs=5e-3
        )


@pytest.mark.parametrize("chance", [0.2, 0.6])
def test_the_sampler_finds_each_arm_s_mean_of_z(chance):
    spread, grid = 0.6, np.linspace(-8, 8, 2001)
    logits = (np.log(chance / (1 - chance)) + spread**0.5 * grid) / (1 - np.pi * spread / 8) ** 0.5
    exact = [
        np.average(grid, weights=np.exp(-(grid**2) / 2) * sigmoid(s * logits)) for s in (-1, 1)
    ]
    steps, accepted = MetropolisSampler.standard().refine(np.array([chance]), np.array([spread]))
    assert steps[0] * spread**0.5 == pytest.approx(exact, abs=0.04)
    assert 0.8 < accepted[0] < 1
