"""The parts of a private fit, each against a slow, obvious version."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit, logit, ndtri
from scipy.stats import rankdata, zscore

from benchmarks.privacy_audit import last_requests
from causalrff.common.privacy.exact import UNIT
from causalrff.common.queries.catalogue import queries_for
from causalrff.common.queries.noisy.base import BareRows
from causalrff.common.study.cohort import Cohort
from causalrff.server.pipeline.denoise import _adding_up
from causalrff.server.pipeline.noisy.descent import Descent
from tests.common.privacy.clinic import PLANS, patients, plan, site_rows
from tests.common.queries.noisy.test_sensitivity import real_requests


def features_of(request, cohort):
    columns = request.models.columns
    return columns.features(columns.standardiser(columns.inputs.values(cohort.covariates)))


def test_sites_fit_the_features_that_a_stored_model_has():
    request, cohort = real_requests("latent")["fit"], patients(PLANS["latent"], 1, 50)
    exact = request.models.columns.of(BareRows(**vars(cohort)))
    assert exact == pytest.approx(features_of(request, cohort), abs=1e-3)


@pytest.mark.parametrize("name", ["latent", "binary, with subgroups", list(PLANS)[-1]])
def test_unclipped_gradients_are_those_of_the_losses(name):
    study, request = PLANS[name], real_requests(name)["fit"]
    request = replace(request, scales=np.full(request.scales.size, 0.1), reach=np.array(9.0))
    rows, models, query = site_rows(study, patients(study, 1, 200)), request.models, "fit"
    cohort, (centre, sd), start = rows.cohort, models.links[0], models.weights[0]
    features, arm, y = features_of(request, cohort), cohort.treatment.astype(int), cohort.outcome

    def predictions(weights):
        return np.sum(models.contrasts[arm] * (features @ weights.reshape(start.shape).T), axis=1)

    def loss(weights):
        """Each row's is over the most that its residual could be at the start."""
        now, then = predictions(weights), predictions(start)
        if study.outcome.type == "continuous":
            return np.sum((centre + sd * now - y) ** 2) / (2 * sd * request.reach)
        if study.outcome.type == "binary":
            now, then = logit(centre) + now / sd, expit(logit(centre) + then / sd)
            return sd * np.sum((np.logaddexp(0, now) - y * now) / np.maximum(then, 1 - then))
        knots = np.append(0, models.ends)
        met = np.pad(np.cumsum(models.levels[1] * np.diff(knots), axis=1), [(0, 0), (1, 0)])
        own = [np.interp(t, knots, met[a]) for t, a in zip(cohort.time, arm, strict=True)]
        most = np.maximum(np.exp(then / sd) * met[arm, -1], 1)
        return sd * np.nansum((np.exp(now / sd) * own - y * now / sd) / most)

    expected = -approx_fprime(start.ravel(), loss, 1e-6).reshape(start.shape)
    found = queries_for(study)[query].compute(rows, request).models[0].pull / UNIT
    assert found == pytest.approx(expected * np.outer(request.gains, request.scales), abs=0.01)


def test_unclipped_pulls_are_the_slopes_of_hermite_polynomials():
    study, request = PLANS["latent"], real_requests("latent")["pursue"]
    request, cohort = replace(request, length=np.array(100.0)), patients(study, 2, 200)
    pulls = queries_for(study)["pursue"].compute(site_rows(study, cohort), request).pulls
    residuals = next(request.fit.residuals(study, BareRows(**vars(cohort))))[0]
    trials = request.trials[1, :, 0]
    inputs = (features_of(request.fit, cohort) * request.fit.scales)[:, 1 : 1 + trials.shape[1]]

    def second(v):
        return residuals[:, 1] @ ((inputs @ v) ** 2 - v @ v) / 2

    def third(v):
        return residuals[:, 1] @ ((inputs @ v) ** 3 - 3 * (v @ v) * (inputs @ v)) / 3

    expected = [approx_fprime(trials[0], second, 1e-6), approx_fprime(trials[1], third, 1e-6)]
    assert 100 * pulls[1, :, 0] / UNIT == pytest.approx(np.array(expected), abs=0.1)


def test_descent_reaches_least_squares_with_only_the_curvatures_diagonal():
    random = np.random.default_rng(3)
    curvature, best = 1e6 * (0.7 * np.eye(4) + 0.3), random.normal(size=(2, 1, 4))
    descent = Descent(best.shape, "learned", 1)
    for _ in range(30):
        descent.step((best - descent.weights) @ curvature, 1, np.full(4, 1e6), np.full(4, 1e6))
        descent.shrink([(slice(0, 1), 1), (slice(1, 4), 1)])
    assert descent.weights == pytest.approx(best, abs=0.01)
    assert descent.variance == pytest.approx(1e-6, rel=0.01)


def test_noisy_ranks_standardise_skewed_and_tied_columns(seeded_noise):
    random = np.random.default_rng(4)
    z = random.standard_normal((4, 10_000))
    columns = {
        (0, 1e6): np.exp(2 * z[0]),
        (-10, 50): (z[1] > 1.3) * random.exponential(2, 10_000),
        (0, 180): np.minimum(150 + 40 * z[2], 180),
        (0, 14): 7.4 + 0.05 * z[3],
        (0, 40): random.poisson(1, 10_000),
    }
    bounds = [{"type": "continuous", "min": low, "max": high} for low, high in columns]
    study = plan(covariates={f"x{at}": each for at, each in enumerate(bounds)})
    cohort = Cohort(np.transpose(list(columns.values())), 1.0 * (z[0] > z[1]), z[0], (0,))
    scales = last_requests(study, cohort, epsilon=3)["describe"].inputs.scales
    for scale, column in zip(scales, columns.values(), strict=True):
        exact = zscore(ndtri((rankdata(column) - 0.5) / len(column)))
        assert np.sqrt(np.mean((scale.score(column) - exact) ** 2)) < 0.25


def test_counts_are_moved_to_the_nearest_that_add_up():
    counts, adds_up = np.array([9.0, -3, 1, 4, 0.5]), {"type": "eq", "fun": lambda c: c.sum() - 10}
    nearest = minimize(
        lambda c: np.sum((c - counts) ** 2), np.ones(5), bounds=[(0, 10)] * 5, constraints=adds_up
    )
    assert _adding_up(counts, 10) == pytest.approx(nearest.x, abs=1e-4)
