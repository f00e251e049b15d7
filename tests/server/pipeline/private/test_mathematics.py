"""The parts of a private fit, each against a slow, obvious version."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from causalrff.common.models.format1.scaling import Scaling
from causalrff.common.privacy.exact import UNIT
from causalrff.common.queries.private.features import EFFECT_GAIN, PrivateBasis, Waves
from causalrff.common.queries.private.gradients import DESCEND, DescendRequest
from causalrff.server.pipeline.private.pooling import Pooling
from causalrff.server.pipeline.private.pursuit import Pursuit, overlap
from causalrff.server.pipeline.private.scales import _mean_square
from tests.common.privacy.clinic import PLANS, patients, plan, site_rows


def small_basis(random):
    half = np.array(0.5)
    scaling = Scaling(
        np.arange(3), np.array([60, 6, 0.4]), np.array([12, 3, 0.5]), half, half, half
    )
    waves = Waves(random.normal(size=(3, 2)), random.random(2))
    return PrivateBasis(scaling, waves, random.normal(size=(7, 8)) / 4, random.normal(size=8) / 4)


def test_a_models_head_has_the_features_that_the_sites_fitted():
    basis, study = small_basis(np.random.default_rng(0)), plan()
    covariates = patients(study, 0, 50).covariates
    features = basis.features(study, covariates)
    found = basis.head(parts=2).features(basis.scaling.inputs(study, covariates))
    assert found == pytest.approx(np.hstack([features, EFFECT_GAIN * features]), abs=1e-3)


@pytest.mark.parametrize("study", [plan(), PLANS["binary, with subgroups"]])
def test_unclipped_gradients_are_those_of_the_losses(study):
    random, cohort = np.random.default_rng(1), patients(study, 1, 200)
    basis, binary = small_basis(random), study.outcome.type == "binary"
    features, reach = basis.features(study, cohort.covariates), 1.0 if binary else 16.0
    weights = random.normal(size=(2, 8)) / 5, random.normal(size=8) / 5
    scales = np.array(0.4), np.array(reach), np.array([16.0, 12.0]), np.array(0)
    request = DescendRequest(basis, *weights, *scales)
    found = DESCEND.compute(site_rows(study, cohort), request)

    def log_loss(chances, events):
        return -np.sum(np.log(np.where(events == 1, chances, 1 - chances)))

    def outcome_loss(flat):
        baseline, effect = flat.reshape(2, -1) @ features.T
        scores = baseline + EFFECT_GAIN * (cohort.treatment - 0.4) * effect
        if binary:
            return 0.5 * log_loss(1 / (1 + np.exp(-2 * scores)), cohort.outcome)
        return np.sum((0.5 + 0.5 * scores - cohort.outcome) ** 2)

    def propensity_loss(flat):
        return 0.5 * log_loss(1 / (1 + np.exp(-2 * features @ flat)), cohort.treatment)

    expected = approx_fprime(weights[0].ravel(), outcome_loss, 1e-6) / (reach * 16)
    assert found.outcome.ravel() / UNIT == pytest.approx(expected, abs=3e-3)
    expected = approx_fprime(weights[1], propensity_loss, 1e-6) / 12
    assert found.propensity / UNIT == pytest.approx(expected, abs=3e-3)
    # A site's cache must not carry one request's features into the next.
    rows, other = site_rows(study, cohort), replace(request, share=np.array(0.9))
    DESCEND.compute(rows, other)
    assert np.array_equal(DESCEND.compute(rows, request).outcome, found.outcome)


def test_overlap_is_the_covariance_of_waves_over_normal_inputs():
    random = np.random.default_rng(2)
    frequencies = random.normal(size=(3, 3))
    waves = Waves(frequencies, np.exp(-0.5 * np.sum(frequencies**2, axis=0)))
    values = waves(random.normal(size=(100_000, 3)))
    products = values.T @ values / len(values)
    expected = np.stack([products[:3, :3], products[3:, 3:]])
    assert overlap(frequencies, frequencies) == pytest.approx(expected, abs=0.01)


def test_pursuit_finds_a_planted_wave_and_its_slope_is_right():
    random, planted = np.random.default_rng(3), np.array([[1.2], [-0.8], [0.5]])
    probes, noise = random.normal(size=(3, 60)), random.normal(size=(2, 2, 60))
    arguments = probes, np.full(60, 0.5)
    pursuit = Pursuit(*arguments, noise + 40 * overlap(probes, planted)[..., 0], np.ones(2))
    found = pursuit.run(probes[:, :0], 4, doubtful=0)
    assert found.shape == (3, 1)
    assert found * np.sign(found[0]) == pytest.approx(planted, abs=0.15)
    assert not Pursuit(*arguments, noise, np.ones(2)).run(probes[:, :0], 4, doubtful=0).size

    terms = np.linalg.qr(pursuit.responses(probes[:, :2]))[0], np.ones(2, bool)
    start = np.array([1.0, -0.3, 0.9])
    expected = approx_fprime(start, lambda at: pursuit.gain_and_slope(at, *terms)[0], 1e-7)
    assert pursuit.gain_and_slope(start, *terms)[1] == pytest.approx(expected, rel=1e-4)


def test_pooling_is_the_posterior_under_the_transfer_kernel():
    random, pooling = np.random.default_rng(4), Pooling(common=0.7, own=0.2)
    seen, variance = random.normal(size=(5, 1)), random.uniform(0.1, 2, (5, 1))
    mixing = np.where(np.eye(5), 1, pooling.factor(5))
    mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
    prior = 0.9 * mixing @ mixing.T
    expected = prior @ np.linalg.solve(prior + np.diag(variance[:, 0]), seen)
    assert pooling.mean(seen, variance) == pytest.approx(expected)


def test_the_mean_clipped_square_of_a_normal():
    draws = np.random.default_rng(5).normal(0.4, 0.7, 200_000)
    found = _mean_square(np.array([0.4]), np.array([[0.7]])).item()
    assert found == pytest.approx(np.mean(np.minimum(draws**2, 1)), abs=0.004)
