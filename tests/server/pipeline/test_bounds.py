"""Bounds for a hidden confounder as strong as a covariate."""

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.hidden_twin import true_bound, twin_study
from tests.server.pipeline.studies import SMOKER, plan, run, saved, sites


@pytest.mark.parametrize("estimand", ["ate", pytest.param("att", marks=pytest.mark.slow)])
def test_the_bound_for_a_twin_is_that_of_the_true_confounder(estimand):
    found = twin_study(0, 2000, estimand)
    effect, (idle, twin) = found.effects["doubly_robust"], found.confounder_bounds
    assert effect.ci_low > 1.2
    assert twin.bias == pytest.approx(true_bound(estimand), rel=0.3)
    assert twin.ci_low < 1
    assert twin.of_outcome == pytest.approx(0.8**2 / (1 + 0.8**2), abs=0.06)
    assert idle.bias < 0.05 * twin.bias


def test_a_rare_covariate_has_no_bound_and_the_effect_stays(tmp_path):
    cohorts = sites(binary=True)
    for name, each in cohorts.items():
        each.covariates[:, SMOKER] = (np.arange(200) == 0) & (name == "a")
    result = run(plan(True, benchmarks=["smoker", "age", "stage"]), cohorts, min_cell=5)
    assert result.effects == run(plan(True), cohorts, min_cell=5).effects
    age, smoker, stage = saved(result, tmp_path)["confounder_bounds"]
    assert (smoker["bias"], smoker["note"]) == (None, "it is constant, or too rare for a sum")
    assert age["bias"] > 3 * stage["bias"] > 0
    assert "as strong as a covariate" in (tmp_path / "report.html").read_text()
    assert result.tables["confounder_bounds"].height == 3


def test_few_events_give_no_bound():
    cohorts = sites(binary=True)
    for name, each in cohorts.items():
        each.outcome[each.treatment == 0] = 0
        each.outcome[np.argmin(each.treatment)] = name == "a"
    (age,) = run(plan(True, benchmarks=["age"]), cohorts, min_cell=5).results.confounder_bounds
    assert (age.of_outcome, age.note) == (None, "withheld: few patients")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"benchmarks": ["agee"]}, "is not a covariate"),
        ({"confounding": "latent"}, 'no bounds for "latent"'),
        ({"privacy": {"epsilon": 1, "delta": 1e-6}}, r"no bounds for \[privacy\]"),
        ({"treatment": {"column": "w", "probability": 0.5}}, "no bounds for a trial"),
        ({"estimand": "ato"}, 'no bounds for "ato"'),
        ({"outcome": {"column": "y", "type": "survival", "time": "t", "horizon": 1}}, "survival"),
    ],
)
def test_a_plan_that_has_no_bounds_is_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        plan(**{"benchmarks": ["age"]} | keys)
