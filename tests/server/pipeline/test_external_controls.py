"""Arms that are at different sites."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks import question_worlds
from benchmarks.question_worlds import Clinic, single_arms
from causalrff.common.errors import InputError
from causalrff.report.wording import answer

CLINIC = Clinic(selection=0.8, bend=0.3)


def world(treated=(200,), controls=(600,)):
    found, truth = single_arms(1, treated, controls, CLINIC)
    found.plan["model"] = {"frequencies": 16}
    return found, truth


def with_level(found, shares, effect=1.5):
    """With a binary covariate that these `shares` of the sites have, and that has this `effect`."""
    sites = []
    for site, share in zip(found.sites, shares, strict=True):
        has = 1.0 * (np.arange(len(site.outcome)) < share * len(site.outcome))
        covariates = np.column_stack([site.covariates, has])
        sites.append(replace(site, covariates=covariates, outcome=site.outcome + effect * has))
    return replace(found, sites=sites, covariates=[*found.covariates, {"type": "binary"}])


@pytest.mark.parametrize("estimand", ["att", "ate"])
def test_the_confounding_between_sites_is_taken_off(estimand):
    found, truth = world()
    results = found.fit(estimand=estimand).results
    effect, crude = results.effects["doubly_robust"], results.effects["crude"]
    assert effect.ci_low < truth[estimand] < effect.ci_high < crude.ci_low + 0.2
    assert crude.ci_low > truth[estimand]
    assert effect.rows == 800
    assert results.external_controls.treated_sites == ["site000"]
    assert results.external_controls.p_value is None
    assert results.heterogeneity is None
    assert "one_arm_site" not in [each.code for each in results.warnings]
    assert "assumes that patients with the same covariates" in answer(results)


def test_every_site_predicts_alike():
    found, _ = world()
    model = found.fit().model
    first, second = (model.predict(found.test.covariates, site) for site in found.names)
    np.testing.assert_allclose(first.outcome_control, second.outcome_control, atol=1e-3)
    np.testing.assert_allclose(first.outcome_treated, second.outcome_treated, atol=1e-3)


@pytest.mark.parametrize("share", [0.015, 0.985])
def test_a_level_that_few_of_the_treated_have_or_lack_is_adjusted_for(share):
    found, truth = world()
    results = with_level(found, [share, 0.5], effect=3).fit(estimand="att").results
    effect = results.effects["doubly_robust"]
    assert effect.ci_low < truth["att"] < effect.ci_high


@pytest.mark.parametrize("shift", [0, 1])
def test_sites_of_one_arm_are_compared_with_one_another(shift):
    found, truth = world(controls=(250, 250, 250))
    found.sites[1].outcome[:] += shift
    results = found.fit(estimand="att").results
    external, codes = results.external_controls, [each.code for each in results.warnings]
    assert external.disagree == ("same_arm_sites_differ" in codes) == bool(shift)
    if shift:
        assert external.site_sd == pytest.approx(np.std([1, 0, 0], ddof=1), abs=0.2)
        assert external.widened.ci_low < truth["att"] < external.widened.ci_high
        assert "sites of the same arm do not" in answer(results)


def test_without_the_key_the_refusal_names_it():
    with pytest.raises(InputError, match="external_controls = true"):
        world()[0].fit(external_controls=False)


def test_a_site_with_both_arms_is_named():
    found, _ = world()
    found.sites[1].treatment[:100] = 1
    with pytest.raises(InputError, match='both are found at "site001"'):
        found.fit()


def test_an_arm_that_no_site_has_is_named():
    with pytest.raises(InputError, match="there are no control patients"):
        world(treated=(100, 100), controls=())[0].fit()


def test_a_site_too_small_for_the_covariates_is_named():
    with pytest.raises(InputError, match='site "site000" has too few patients'):
        world(treated=(15,))[0].fit()


def test_a_common_level_that_the_cell_rules_keep_out_is_named():
    found, _ = world(controls=(300, 300))
    with pytest.raises(InputError, match='level "yes" of "x04"'):
        with_level(found, [0.2, 0.4, 0.01]).fit()


def test_a_site_that_lacks_a_covariate_is_named():
    found, _ = world(treated=(200, 200))
    found.sites[1].covariates[:, 0] = np.nan
    with pytest.raises(InputError, match='value of "x00" at "site001"'):
        found.fit(estimand="att")


def test_a_registrys_gaps_cost_no_more_than_leaving_those_patients_out():
    """The trial has none. So the propensity already makes up for them, and must not do so twice."""
    found, truth = world()
    registry = found.sites[1]
    kept = {key: getattr(registry, key)[400:] for key in ("covariates", "treatment", "outcome")}
    fewer = replace(found, sites=[found.sites[0], replace(registry, **kept)])
    plain = fewer.fit(estimand="att").results.effects["doubly_robust"]
    registry.covariates[:400, 0] = np.nan
    results = found.fit(estimand="att").results
    effect = results.effects["doubly_robust"]
    assert results.missing_confounders.covariates[0].borrowed
    assert effect.ci_low < truth["att"] < effect.ci_high
    assert effect.std_error == pytest.approx(plain.std_error, rel=0.25)


@pytest.mark.parametrize(
    "keys", [{"blinded": True}, {"model": {"transfer": "none"}}, {"confounding": "latent"}]
)
def test_what_cannot_be_served_is_refused_with_the_plan(keys):
    with pytest.raises(ValidationError, match="external_controls: a study with"):
        world()[0].study(**keys)


@pytest.mark.slow
def test_a_time_to_an_event_is_compared_across_sites():
    runs = [question_worlds.survival_against_external_controls(seed) for seed in range(8)]
    errors = [each["error"] / each["std_error"] for each in runs]
    assert abs(np.mean(errors)) < 3 / np.sqrt(len(runs))
    assert sum(each["held"] for each in runs) >= 6
