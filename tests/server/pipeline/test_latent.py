"""Latent studies: their derivatives, their promise, and their answers against a known truth."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.latent_worlds import LATENT_WORLDS, hidden_world, recorded_as, with_noise_levels
from benchmarks.worlds import continuous, family_world, proxy_world
from causalrff.common.errors import InputError, SiteError
from causalrff.common.models.latent.bias import Separation
from causalrff.common.models.latent.regression import Regressions
from causalrff.common.queries.latent.influence import SiteBias
from causalrff.common.queries.latent.proxies import PROXY_ERROR
from causalrff.common.queries.latent.regress import LATENT_STEP, LatentStep
from causalrff.common.queries.latent.site import LatentSite
from causalrff.common.queries.rows import Rows
from causalrff.common.records import symmetric
from causalrff.common.results.model import Model
from tests.server.pipeline.overheard import Overheard

QUICK = {"frequencies": 16}


def heard(world, **model):
    study = world.study("latent", model=QUICK | model)
    return Overheard(study, world.cohorts(study), min_cell=5).run()


@pytest.fixture(scope="module")
def plain():
    return heard(proxy_world(2, confounders=1))


def test_the_bias_is_taken_off_the_average_the_sites_and_the_patients(plain):
    results, world = plain.results, proxy_world(2, confounders=1)
    assert results.primary == "causalrff" and results.rounds <= 120
    assert results.effects["doubly_robust"].ci_low > 1.4
    for effects in [results.effects, *results.site_effects.values()]:
        found = effects["causalrff"]
        assert abs(found.estimate - 1) < 3 * found.std_error < 0.5
        assert found.std_error > effects["doubly_robust"].std_error
    assert results.latent.proxies == list(results.study.covariates)[:6]
    for site in ("site000", None):
        found = plain.model.predict(world.test.covariates, site)
        assert found.effect.mean() == pytest.approx(1, abs=0.25)


def test_the_stored_model_predicts_the_same_and_knows_when_it_is_damaged(plain):
    model, patients = plain.model, proxy_world(2, confounders=1).test.covariates
    again = Model.from_bytes(model.for_site("site001").to_bytes(), "model")
    np.testing.assert_equal(
        vars(again.predict(patients, "site001")), vars(model.predict(patients, "site001"))
    )
    correction = replace(model.fitted.correction, source=np.array([0, 1, 5, -1]))
    with pytest.raises(InputError, match="damaged"):
        Model.from_bytes(
            replace(model, fitted=replace(model.fitted, correction=correction)).to_bytes(), "m"
        )


def test_a_site_refuses_a_second_measurement_or_treatment_model(plain):
    measured, step = (
        plain.requests["proxy_error"]["site000"],
        plain.requests["latent_step"]["site000"],
    )
    other = replace(measured.measurement, weights=2 * measured.measurement.weights)
    with pytest.raises(SiteError) as refusal:
        plain.ask(PROXY_ERROR, {"site000": replace(measured, measurement=other)})
    assert "already fixed its measurement model" in str(refusal.value.__cause__)
    treatment = replace(step.treatment, weights=2 * step.treatment.weights)
    with pytest.raises(SiteError) as refusal:
        plain.ask(LATENT_STEP, {"site000": replace(step, treatment=treatment)})
    assert "already fixed its latent treatment model" in str(refusal.value.__cause__)


def test_small_sites_without_peers_lend_nothing_and_still_lose_the_bias():
    study = heard(proxy_world(3, (400,) * 6), transfer="none")
    assert not {"latent_step", "latent_slopes"} & set(study.requests)
    found = study.results.effects["causalrff"]
    assert abs(found.estimate - 1) < 3 * found.std_error < 0.45
    own = [reply for name, _, reply in study.own if name.startswith(("latent", "prox"))]
    assert [sum(a.size for a in reply.arrays().values()) for reply in own] == [2] * 6
    step = LatentStep(study.requests["proxy_error"]["site000"], None, np.zeros(1))
    with pytest.raises(SiteError) as refusal:
        study.ask(LATENT_STEP, {"site000": step})
    assert "lends nothing" in str(refusal.value.__cause__)


def test_sums_have_three_rows_a_weight_and_no_rare_level():
    world = proxy_world(4, (60, 60), confounders=20)
    world = recorded_as(
        world,
        lambda x: np.column_stack([x, np.zeros(len(x))]),
        [*world.covariates, {"type": "binary"}],
    )
    world.sites[0].covariates[0, -1] = 1
    study = heard(world, transfer="pooled")
    assert len(study.totals["latent_step"].shift) <= 20 and len(study.totals["proxies"].sums) <= 20
    measured = study.requests["proxy_error"]["site000"]
    inputs = measured.group.kernels.layout.inputs
    assert 26 in inputs.covariate
    assert 26 not in inputs.covariate[inputs.owner[measured.measurement.columns]]


def test_unrelated_covariates_are_adjusted_for_directly_and_named():
    random, world = np.random.default_rng(0), proxy_world(5, (500, 500))
    world = recorded_as(world, lambda x: np.column_stack([x, random.random(len(x))]), continuous(7))
    results = heard(world, sampler="metropolis").results
    (warning,) = (each for each in results.warnings if each.code == "not_a_proxy")
    assert "x06" in warning.message and "x06" not in results.latent.proxies
    assert 0.8 < results.latent.acceptance_rate < 1
    results = heard(family_world(0, [300, 300], [0, 0])).results
    assert results.primary == "doubly_robust"
    assert "no_proxies" in [each.code for each in results.warnings]


@pytest.mark.slow
def test_categories_of_pure_noise_move_neither_the_dimension_nor_the_estimate():
    world = hidden_world(20, factors=2)
    clean, noisy = (each.fit("latent").results for each in (world, with_noise_levels(20, world)))
    assert clean.latent.dimension == noisy.latent.dimension == 2
    assert clean.latent.proxies == noisy.latent.proxies
    before, after = clean.effects["causalrff"], noisy.effects["causalrff"]
    assert abs(after.estimate - before.estimate) < before.std_error < 0.1
    assert abs(after.estimate - 1) < 2.5 * after.std_error
    assert max(clean.rounds, noisy.rounds) <= 120


def test_the_seed_decides_nothing():
    world = proxy_world(6, (500, 500))
    found = [world.fit("latent", seed=seed).effects["causalrff"] for seed in range(3)]
    assert np.std([each.estimate for each in found], ddof=1) < 0.1 * found[0].std_error


@pytest.mark.parametrize("binary", [False, True])
def test_the_slopes_are_those_of_finite_differences(binary):
    world = hidden_world(0, (400, 400), factors=2, binary=binary)
    study = heard(world, latent_dim=2, transfer="pooled")
    fitted = study.requests["latent_slopes"]["site000"]
    site = LatentSite(Rows(study.study, world.cohorts()["site000"], "site000"), fitted.measured)
    both, belief, arm = fitted.regressions, site.belief(0), site.chunk(0).arm
    at = SiteBias(site, both)
    # With the outcomes at their predictions, the terms that the slopes leave out are zero.
    columns = at.outcome.terms(0)[0]
    targets, link = at.outcome.link.mean(columns @ at.outcome.weights), at.outcome.link
    first, split = at.treatment.terms(0)[0], 3 + len(at.treatment.weights)

    def sums(point):
        error, treatment, outcome = np.split(point, [3, split])
        apart = Separation(belief, first @ treatment, treatment[1:3], symmetric(error))
        own = np.hstack(site.outcome_columns(0, apart.position(arm), arm))
        moved = SiteBias(site, both)
        moved.outcome.weights, moved._hidden = outcome, outcome[2:8]
        second = own.T @ (link.mean(own @ outcome) - targets) / link.sd / both.outcome.noise
        return np.concatenate(
            [first.T @ (apart.chance - arm) / 0.5, second, [moved.bias(0, apart).sum()]]
        )

    point = np.concatenate([np.zeros(3), at.treatment.weights, at.outcome.weights])
    steps = 1e-5 * np.eye(len(point))
    numeric = np.column_stack([sums(point + step) - sums(point - step) for step in steps]) / 2e-5
    np.testing.assert_allclose(np.vstack(at._system), numeric, atol=0.05)  # the intercepts' prior

    def refitted(weights):
        treatment, outcome = np.split(weights, [len(both.treatment.weights)])
        moved = SiteBias(
            site,
            Regressions(
                replace(both.treatment, weights=treatment), replace(both.outcome, weights=outcome)
            ),
        )
        return moved.bias(0, moved.separation(0)).sum()

    steps = 1e-5 * np.eye(len(both.weights))
    numeric = [
        (refitted(both.weights + step) - refitted(both.weights - step)) / 2e-5 for step in steps
    ]
    np.testing.assert_allclose(at.slopes.bias[3:], numeric, rtol=0.03, atol=0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "Ten measured confounders",
        "Binary outcome",
        "Binary proxies",
        "Missing proxies",
        "Missing outcomes",
        "Wards of 20",
        "Two factors",
        "Confounder with a cut-off",
    ],
)
@pytest.mark.long
def test_most_of_the_bias_goes(name):
    errors = []
    for world in map(LATENT_WORLDS[name], range(10, 15)):
        effects = world.fit("latent").effects
        errors.append(
            [effects[key].estimate - world.average_effect for key in ("causalrff", "doubly_robust")]
        )
    latent, measured = np.mean(errors, axis=0)
    assert abs(latent) < measured / 5
