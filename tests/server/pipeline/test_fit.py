"""The federated fit, against slow and obvious versions of the same mathematics."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize

from benchmarks import hard_worlds
from benchmarks.worlds import family_world
from causalrff.common.kernels.evidence import COUPLING, RELEVANCES
from causalrff.common.kernels.spectra import KERNELS
from causalrff.common.kernels.terms import Factor, Shape, Term
from causalrff.common.models.nuisance import OUTCOME, PROPENSITY
from causalrff.common.queries.rows import Rows
from causalrff.server.pipeline import fit as fitting
from causalrff.server.pipeline import newton
from tests.server.pipeline.stages import fitted


@pytest.fixture
def tuned_prior(monkeypatch):
    """The prior stays as it was tuned, and has no terms."""
    monkeypatch.setattr(newton, "revised_scales", lambda _, __, ___, scales, *rest: scales)
    monkeypatch.setattr(fitting, "_TERM_ROUNDS", 0)


def columns_of(design, site):
    return design.columns(site.covariates) * design.contrasts(site.treatment)[:, design.slot]


@pytest.mark.parametrize("kernel", ["gaussian", "matern52"])
def test_one_site_with_many_features_is_an_exact_gaussian_process(kernel, tuned_prior):
    world = family_world(0, [150], [0], inputs=2)
    _, fit, (rows,) = fitted(world, model={"frequencies": 1024, "kernel": kernel})
    model, (site,) = fit.finals[0].at_home(rows)[OUTCOME], world.sites
    design, parameters = model.design, fit.finals[0].group.kernels.tuned.parameters[0]
    covariates = np.vstack([site.covariates, world.test.covariates])
    s = design.standardiser(design.values(covariates))
    s *= np.exp(parameters[RELEVANCES:])[design.standardiser.owner]

    a, c, v = np.exp(parameters), parameters[COUPLING], site.treatment - site.treatment.mean()
    smooth = KERNELS[kernel].gram(s[:, :2])[0]
    baseline, effect = (k + b * s @ s.T + n * smooth for k, b, n in (a[1:4], a[4:7]))
    baseline += max(a[1], 1)  # the group's level
    covariance = np.outer(1 + c * v, 1 + c * v) * baseline[:150, :150] + a[0] * np.eye(150)
    covariance += np.outer(v, v) * effect[:150, :150]
    solved = np.linalg.solve(covariance, model.likelihood.standardise(site.outcome))
    exact = (effect[150:, :150] * v + c * baseline[150:, :150] * (1 + c * v)) @ solved
    found = np.diff(model.predictions(world.test.covariates))[:, 0]
    assert np.sqrt(np.mean((found - exact) ** 2)) < 0.06 * exact.std()


@pytest.mark.parametrize(
    ("binary", "index"), [(False, 0), (True, 0), (False, 1)], ids=["normal", "binary", "propensity"]
)
def test_each_site_s_model_is_that_of_all_the_rows_fitted_in_one_place(binary, index, tuned_prior):
    world = family_world(1, [260, 300, 400], [0, 0, 0], binary=binary)
    _, fit, rows = fitted(world, model={"frequencies": 8})
    (final,) = fit.finals
    models = [final.at_home(each)[(OUTCOME, PROPENSITY)[index]] for each in rows]
    design, link, within = models[0].design, models[0].likelihood, final.group.within[index]
    loading = np.append(1, np.full(design.features.size - 1, np.sqrt(within)))
    own = np.sqrt(np.append(design.features.own_level, 1 - loading[1:] ** 2))
    columns = [columns_of(design, site) for site in world.sites]
    pooled = np.hstack([np.vstack(columns) * loading, block_diag(*(x * own for x in columns))])
    y = np.concatenate([site.treatment if index else site.outcome for site in world.sites])
    noise = final.group.kernels.noise(index)

    def objective(weights):
        mean = link.mean(pooled @ weights)
        if link.is_quadratic:
            loss, slope = ((mean - y) / link.sd) ** 2 / (2 * noise), (mean - y) / (link.sd * noise)
        else:
            loss, slope = -np.log(np.where(y, mean, 1 - mean)), (mean - y) / link.sd
        return loss.sum() + weights @ weights / 2, pooled.T @ slope + weights

    start, options = np.zeros(pooled.shape[1]), {"ftol": 1e-14}
    central = pooled @ minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    federated = np.concatenate([x @ m.mean for x, m in zip(columns, models, strict=True)])
    assert np.linalg.norm(federated - central) < 0.01 * np.linalg.norm(central)


def test_a_held_out_prediction_does_not_know_its_own_outcome():
    world = family_world(2, [300] * 2, [0] * 2)
    study, fit, (rows, _) = fitted(world)
    # A site's own rows are taken out of what it is sent, so this site must have lent none.
    (final,) = fit.finals
    paths = tuple(replace(path, steps=()) for path in final.state.paths)
    final = replace(final, state=replace(final.state, paths=paths))

    def first_row(change):
        cohort = replace(rows.cohort, outcome=rows.cohort.outcome + change * np.eye(300)[0])
        changed = Rows(study, cohort, rows.site)
        found = final.at_home(changed)[OUTCOME].held_out(0)[:2]
        return np.array(found)[:, changed.chunk(0).at == 0]

    held_out, in_sample = np.abs(first_row(3) - first_row(0)).max(axis=(1, 2))
    assert held_out < 1e-4 < 0.01 < in_sample


def test_threads_and_the_cache_change_no_bit_of_a_model():
    world = family_world(3, [4500], [0], binary=True)
    study, fit, (rows,) = fitted(world, model={"frequencies": 8})
    with ThreadPoolExecutor(3) as pool:
        other = Rows(study, rows.cohort, rows.site, cache_bytes=0, pool=pool)
        first, second = (fit.finals[0].at_home(each)[OUTCOME].kept for each in (rows, other))
    assert first.digest == second.digest


def test_both_models_find_a_confounding_product_that_neither_factor_shows():
    _, fit, _ = fitted(hard_worlds.product(0))
    for index in range(2):
        used = [
            [factor.input for factor in term.factors] for term in fit.finals[0].terms(index).each
        ]
        assert [0, 1] in used and len(used) < 5


def test_a_step_is_found_at_its_knot_and_a_site_moves_it_to_the_true_cut():
    world = hard_worlds.plain(0)
    for site in world.sites:
        site.outcome[:] += 8 * (site.covariates[:, 3] > 0.4637)
    _, fit, rows = fitted(world)
    knots = fit.model.design.inputs.knots_of(3)
    nearest = Factor(3, Shape.ABOVE, int(np.abs(knots - 0.4637).argmin()))
    assert Term(0, (nearest,)) in fit.finals[0].terms(0).each
    model, site = fit.finals[0].at_home(rows[0])[OUTCOME], world.sites[0]
    predicted = model.likelihood.mean(model.predictions(site.covariates))[:, 0]
    assert np.abs(predicted - site.control - 8 * (site.covariates[:, 3] > 0.4637)).max() < 1.5


def test_a_bend_along_no_one_covariate_is_found():
    world = family_world(4, [2000] * 3, [0] * 3, inputs=12)
    along = np.random.default_rng(0).choice([-1, 1], 12) / np.sqrt(12)
    for site in world.sites:
        site.outcome[:] += 3 * np.cos(1.5 * site.covariates @ along)
    directions = fitted(world, model={"frequencies": 16})[1].finals[0].group.kernels.directions
    assert np.abs(along @ directions / np.linalg.norm(directions, axis=0)).max() > 0.97


def test_a_fit_that_is_cut_short_says_so(monkeypatch):
    world = family_world(4, [100, 100], [0, 0])
    codes = [warning.code for warning in world.fit().results.warnings]
    monkeypatch.setattr(fitting, "_STEPS_BEFORE_TERMS", 1)
    monkeypatch.setattr(fitting, "_STEPS_AFTER_TERMS", 0)
    assert {w.code for w in world.fit().results.warnings} - set(codes) >= {"not_converged"}


def test_four_visits_of_each_patient_say_no_more_than_one():
    once = family_world(5, [250] * 2, [0] * 2)
    noise = np.random.default_rng(0).normal(0, 0.1, 1000)
    visits = [site[np.repeat(range(250), 4)] for site in once.sites]
    visits = [replace(site, outcome=site.outcome + noise) for site in visits]
    repeated = replace(once, sites=visits, clusters=[np.arange(1000) // 4] * 2)
    one, four = once.fit(), repeated.fit(cluster="patient")
    first, second = (each.effects["doubly_robust"] for each in (one, four))
    assert second.estimate == pytest.approx(first.estimate, abs=first.std_error / 2)
    assert second.std_error == pytest.approx(first.std_error, rel=0.15)
    assert once.root_pehe(four) < 1.15 * once.root_pehe(one)
