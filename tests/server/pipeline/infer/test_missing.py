"""Missing outcomes and missing confounders, where the truth is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from tests.server.pipeline.studies import (
    AGE,
    SMOKER,
    WEIGHT,
    holds,
    plan,
    run,
    saved,
    sites,
    warnings,
)


def test_outcomes_lost_by_a_covariate_leave_the_effect_in_everybody(tmp_path):
    cohorts, random = sites(3, 800, slope=1), np.random.default_rng(0)
    for each in cohorts.values():
        logit = 0.15 * (each.covariates[:, AGE] - 60) + 0.6 * each.treatment - 1.2
        each.outcome[random.random(800) < expit(logit)] = np.nan
    result = run(plan(), cohorts)
    found, lost = result.effects["doubly_robust"], result.results.missing_outcomes
    assert holds(found, 1) and found.std_error < 0.1 and found.rows == 2400
    assert f"{lost['treated'].share:.0%} of treated and {lost['control'].share:.0%}" in repr(result)
    assert "outcomes_missing" in warnings(result)
    assert saved(result, tmp_path)["missing_outcomes"]["treated"]["tipping_point"] < 0


def test_filling_in_the_outcomes_at_the_tipping_point_undoes_the_effect():
    study, whole = plan(treatment={"column": "w", "probability": 0.5}), sites(3, 600, strength=0)
    gone = {name: (each.treatment == 1) & (np.arange(600) % 2 == 0) for name, each in whole.items()}

    def shifted(by):
        return run(
            study,
            {n: replace(c, outcome=c.outcome + np.where(gone[n], by, 0)) for n, c in whole.items()},
        )

    result = shifted(np.nan)
    assert "of treated and none of control patients lack the outcome" in repr(result)
    lost = result.results.missing_outcomes
    assert lost["control"].tipping_point is None
    assert lost["treated"].tipping_point < lost["treated"].interval_tipping_point < 0
    assert shifted(lost["treated"].tipping_point).effects[
        "doubly_robust"
    ].estimate == pytest.approx(0, abs=0.1)


def test_rows_that_lack_a_confounder_borrow_their_effect(tmp_path):
    cohorts = sites(3, 800, strength=1.2)
    for each in cohorts.values():
        each.covariates[:300, AGE] = each.covariates[200:500, WEIGHT] = np.nan
    result = run(plan(), cohorts, 5)
    found = result.results.missing_confounders
    assert [(each.covariate, each.borrowed) for each in found.covariates] == [
        ("age", True),
        ("weight", False),
    ]
    assert holds(result.effects["doubly_robust"], 1) and not holds(found.with_indicators, 1)
    assert found.covariates[0].bias == pytest.approx(found.with_indicators.estimate - 1, abs=0.15)
    assert result.model.predict(cohorts["a"].covariates[:200], "a").effect.mean() < 1.4
    assert '"age"' in warnings(result)["confounder_missing"]
    saved(result, tmp_path)
    assert f"{found.with_indicators.estimate:.3f}" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_patients_who_lack_a_confounder_need_not_be_typical(estimand):
    """Age changes the effect. The heavy are older, and more often have no age on record."""
    cohorts, random, effects = sites(3, 1000, slope=1.5, strength=1), np.random.default_rng(1), []
    for name, each in cohorts.items():
        z = (each.covariates[:, AGE] - 60) / 10
        heavy = 0.6 * z + 0.8 * random.standard_normal(1000)
        each.covariates[:, WEIGHT] = 75 + 12 * heavy
        each.covariates[random.random(1000) < expit(heavy - 0.5), AGE] = np.nan
        effects.extend(1 + 1.5 * z[(each.treatment == 1) | (estimand == "ate")])
        cohorts[name] = replace(each, further=(replace(each, covariates=each.covariates[:, :0]),))
    again = {"name": "again", "column": "again", "type": "continuous"}
    results = run(plan(estimand=estimand, secondary=[again]), cohorts).results
    for found in (results.effects["doubly_robust"], results.secondary[0].effect):
        assert abs(found.estimate - np.mean(effects)) < 3 * found.std_error < 0.3


def test_a_borrowed_risk_is_the_mean_risk_and_not_that_at_the_mean():
    """Smokers' risks are high and the others' low, so treatment would do most for one between."""
    cohorts, random = sites(2, 1000, binary=True), np.random.default_rng(0)
    for each in cohorts.values():
        sign = random.choice([-1, 1], 1000)
        each.treatment[:] = random.random(1000) < expit(0.7 * sign)
        each.outcome[:] = random.random(1000) < expit(2.5 * sign + 2 * each.treatment - 1)
        each.covariates[:, SMOKER] = np.where(random.random(1000) < 0.5, np.nan, sign > 0)
    found = run(plan(binary=True), cohorts).effects["doubly_robust"]
    assert abs(found.estimate - (expit(3.5) - expit(1.5))) < 2.5 * found.std_error < 0.07


def test_a_site_without_a_confounder_is_left_out_with_a_word():
    cohorts = sites(3, 800, strength=1.2)
    cohorts["b"].covariates[:, AGE] = np.nan
    result = run(plan(), cohorts, 5)
    assert (
        holds(result.effects["doubly_robust"], 1) and result.effects["doubly_robust"].rows == 1600
    )
    assert result.site_effects["b"]["doubly_robust"].estimate is None
    assert '"b"' in warnings(result)["confounder_missing"]
    assert "covariate_unrecorded" not in warnings(result)


@pytest.mark.parametrize("min_cell", [0, 5])
def test_a_site_where_a_whole_arm_lacks_the_outcome_is_named_and_left_out(min_cell):
    cohorts = sites(3, 200)
    cohorts["a"].outcome[:20] = np.nan
    cohorts["b"].outcome[cohorts["b"].treatment == 1] = np.nan
    result = run(plan(), cohorts, min_cell)
    assert result.effects["doubly_robust"].rows == 400
    assert result.site_effects["b"]["doubly_robust"].estimate is None
    message = warnings(result)["site_without_outcomes"]
    assert '"b"' in message and '"a"' not in message and '"c"' not in message
