"""Each fault in the data raises its own warning."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from causalrff.server.pipeline.infer.result_warnings import WARNINGS
from causalrff.server.pipeline.newton import SharedModel
from tests.server.pipeline.studies import (
    AGE,
    STAGE,
    WEIGHT,
    holds,
    plan,
    run,
    site,
    sites,
    warnings,
)


@pytest.mark.parametrize(
    ("count", "convert"),
    [
        (3, lambda kilograms: kilograms * 2.2046),
        (3, lambda kilograms: kilograms / 1000),
        (3, lambda kilograms: kilograms + 273),
        (2, lambda kilograms: kilograms * 2.2046),
    ],
)
def test_a_site_in_other_units_is_named_with_the_covariate(count, convert):
    cohorts = sites(count) | {"b": site(7, 150)}
    cohorts["b"].covariates[:, WEIGHT] = convert(cohorts["b"].covariates[:, WEIGHT])
    found = [each for each in run(plan(), cohorts).warnings if each.code == "units_differ"]
    assert [re.findall('"(.*?)"', each.message) for each in found] == [["weight", "b"]]


def test_a_skewed_covariate_or_an_outcome_in_other_units_is_named():
    cohorts = sites(3, 400)
    for cohort in cohorts.values():
        cohort.covariates[:, WEIGHT] = np.exp((cohort.covariates[:, WEIGHT] - 75) / 24)
    cohorts["a"].covariates[:, WEIGHT] /= 2.54
    cohorts["c"].outcome[:] *= 24
    found = [each for each in run(plan(), cohorts).warnings if each.code == "units_differ"]
    assert [re.findall('"(.*?)"', each.message) for each in found] == [["weight", "a"], ["y", "c"]]


def test_an_older_population_is_not_taken_for_other_units():
    cohorts = sites()
    cohorts["a"].covariates[:, AGE] += 18
    assert "units_differ" not in warnings(run(plan(), cohorts))


def test_what_a_site_never_records_is_reported():
    cohorts = sites()
    cohorts["a"].covariates[:, WEIGHT] = np.nan
    cohorts["b"].covariates[:, STAGE] = cohorts["b"].covariates[:, STAGE].clip(1)
    result = run(plan(), cohorts)
    found = [(each.covariate, each.level, each.sites) for each in result.results.unrecorded]
    assert found == [("stage", "I", ["b"]), ("weight", None, ["a"])]
    assert '"weight" at site "a"' in warnings(result)["covariate_unrecorded"]
    assert '"stage" = "I" at site "b"' in warnings(result)["level_unrecorded"]


@pytest.mark.parametrize("binary", [False, True])
def test_a_covariate_that_gives_the_outcome_away_is_named(binary):
    cohorts = sites(binary=binary)
    for cohort in cohorts.values():
        cohort.covariates[:, WEIGHT] = cohort.covariates[:, WEIGHT] / 100 + 2 * cohort.outcome
    assert '"weight"' in warnings(run(plan(binary), cohorts))["outcome_revealed"]


def test_sites_at_different_levels_do_not_seem_to_give_the_outcome_away():
    cohorts = sites()
    cohorts["c"].outcome[:] += 30
    assert "outcome_revealed" not in warnings(run(plan(), cohorts))


def test_a_code_in_a_covariate_is_named_and_treated_as_missing():
    coded, blank = sites(), sites()
    coded["a"].covariates[:2, AGE], blank["a"].covariates[:2, AGE] = 999, np.nan
    coded, blank = run(plan(), coded), run(plan(), blank)
    assert '"age"' in warnings(coded)["stray_values"] and "stray_values" not in warnings(blank)
    expected = blank.effects["doubly_robust"].estimate
    assert coded.effects["doubly_robust"].estimate == pytest.approx(expected, abs=0.03)
    assert coded.results.baseline[0].treated.sd < 11


@pytest.mark.parametrize(("power", "heavy"), [(0.4, False), (1.3, True)])
def test_a_very_skewed_outcome_is_a_heavy_tail(power, heavy):
    cohorts = {n: replace(c, outcome=np.exp(power * c.outcome)) for n, c in sites(3, 400).items()}
    assert ("heavy_tails" in warnings(run(plan(), cohorts))) == heavy


def test_one_wild_outcome_is_a_heavy_tail():
    cohorts = sites()
    cohorts["a"].outcome[0] = 60
    assert "heavy_tails" in warnings(run(plan(), cohorts))


def test_strong_confounding_is_poor_overlap_and_leaves_imbalance():
    result = run(plan(), sites(3, 400, strength=3.2))
    assert '"age"' in warnings(result)["imbalance"]
    assert f"{result.results.overlap.share_clipped:.0%}" in warnings(result)["poor_overlap"]
    assert "low_effective_size" in warnings(result)
    assert "no_overlap" not in warnings(result)


def test_patients_who_are_in_no_comparison_do_not_count_as_lost_to_the_weights():
    cohorts = {"both": site(0, strength=0.2), "controls": site(1, 500, shift=-50)}
    found = warnings(run(plan(), cohorts))
    assert "one_arm_site" in found and "low_effective_size" not in found


def test_unlike_sites_are_told_apart_and_can_be_left_out():
    result = run(plan(), sites(2) | {"odd": site(7, effect=-1)})
    assert "sites_differ" in warnings(result) and "differs between sites" in repr(result)
    between = result.results.between_sites
    assert between.i_squared > 0.9 and between.tau2 == pytest.approx(4 / 3, rel=0.5)
    assert between.prediction_interval[0] < between.random_effects.ci_low < 0
    assert between.leaving_out["odd"].estimate == pytest.approx(1, abs=0.3)


def test_a_constant_effect_leaves_heterogeneity_unconfirmed():
    assert "heterogeneity_unconfirmed" in warnings(run(plan(), sites()))


def test_an_effect_that_barely_clears_zero_is_sensitive_to_confounding():
    cohorts = sites()
    excess = run(plan(), cohorts).effects["doubly_robust"].ci_low - 0.03
    cohorts = {n: replace(c, outcome=c.outcome - excess * c.treatment) for n, c in cohorts.items()}
    assert "sensitive_to_confounding" in warnings(run(plan(), cohorts))


def test_a_fit_that_runs_out_of_rounds_says_so(monkeypatch):
    monkeypatch.setattr(SharedModel, "settled", property(lambda _: False, lambda *_: None), False)
    assert '"fit"' in warnings(run(plan(), sites()))["not_converged"]


def test_the_manual_explains_every_warning():
    manual = (Path(__file__).parents[4] / "docs" / "results.md").read_text("utf-8")
    assert [code for code in WARNINGS if f"| `{code}` |" not in manual] == []


@pytest.mark.parametrize("transfer", ["learned", "pooled"])
def test_every_model_adjusts_for_site(transfer, tmp_path):
    cohorts = {"a": site(0, shift=-1.2), "b": site(1, shift=1.2)}
    cohorts["b"].outcome[:] += 2
    result = run(plan(model={"frequencies": 16, "transfer": transfer}), cohorts)
    result.save(tmp_path)
    assert holds(result.effects["doubly_robust"], 1)
    assert "adjusted for site" in (tmp_path / "report.html").read_text()


def test_no_covariate_is_blamed_when_the_site_decides_the_treatment():
    cohorts = {"a": site(0, 600, shift=-3.8, strength=0), "b": site(1, 600, shift=3.8, strength=0)}
    message = warnings(run(plan(), cohorts))["treatment_separated"]
    assert message.startswith("The site") and '"' not in message
