"""A count below min_cell is in no table, and cannot be worked out from the rest of its table."""

from dataclasses import replace

import numpy as np
import pytest

from causalrff.common.errors import InputError
from tests.server.pipeline.studies import (
    SMOKER,
    STAGE,
    WEIGHT,
    plan,
    run,
    saved,
    site,
    sites,
    warnings,
)


@pytest.fixture(scope="module")
def cohorts():
    cohorts = sites(3, binary=True)
    for cohort in cohorts.values():
        cohort.covariates[:, STAGE] = cohort.covariates[:, STAGE].clip(max=1)
    cohorts["a"].covariates[:3, STAGE] = 2
    cohorts["b"].covariates[:2, WEIGHT] = np.nan
    cohorts["c"].covariates[:4, SMOKER] = np.nan
    cohorts["a"] = replace(cohorts["a"], excluded=(3,))
    cohorts["b"] = replace(cohorts["b"], excluded=(20,))
    cohorts["d"] = replace(site(7, 3, binary=True), treatment=np.array([0.0, 1, 1]))
    return cohorts


def counts(tree, inside=False):
    """Every number under a key that holds counts of patients."""
    keys = {"rows", "treated", "control", "excluded", "count", "events", "sites"}
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from counts(branch, inside or key in keys)
    elif isinstance(tree, list):
        for branch in tree:
            yield from counts(branch, inside)
    elif inside and isinstance(tree, int):
        yield tree


def test_the_results_hold_no_small_count(cohorts, tmp_path):
    study = plan(True, subgroups=["stage", "smoker"])
    open_, guarded = (saved(run(study, cohorts, least), tmp_path) for least in (0, 5))
    del open_["between_sites"]["sites"]
    assert {1, 2, 3, 4} <= set(counts(open_))
    assert not {1, 2, 3, 4} & set(counts(guarded))
    assert guarded["effects"]["doubly_robust"] == open_["effects"]["doubly_robust"]

    # Each small count has a companion, or the total would give it away.
    assert [name for name, each in guarded["sites"].items() if each["rows"] is None] == ["a", "d"]
    stages = [line for line in guarded["baseline"] if line["covariate"] == "stage"]
    assert sum(line["treated"]["count"] is None for line in stages) == 2
    assert guarded["exclusions"][0]["sites"] == {"a": None, "b": None, "c": 0, "d": 0}
    assert all(each["estimate"] is None for each in guarded["site_effects"]["d"].values())
    assert guarded["between_sites"] is None
    assert guarded["overlap"]["sites"]["d"]["treated"]["effective_rows"] is None
    assert "count below 5" in (tmp_path / "report.html").read_text()


def test_a_risk_is_withheld_when_it_would_give_away_a_few_events(tmp_path):
    cohorts = sites(binary=True)
    for cohort in cohorts.values():
        cohort.outcome[cohort.treatment == 1] = 0
        cohort.outcome[cohort.treatment.argmax()] = 1
    results = saved(run(plan(True), cohorts, 5), tmp_path)
    for arm in results["arms"].values():
        assert arm["events"] is arm["crude"]["estimate"] is arm["doubly_robust"]["estimate"] is None
    assert results["effects"]["crude"]["estimate"] is None
    assert results["effects"]["doubly_robust"]["ci_high"] < 0


def test_a_limit_above_every_count_is_named_as_the_cause(cohorts):
    with pytest.raises(InputError, match="min_cell, 10,000"):
        run(plan(True, subgroups=["stage"]), cohorts, 10_000)


def lone(seed, arm):
    return replace(site(seed, 60), treatment=np.full(60, arm))


def with_three_at_the_last_stage():
    cohorts = sites()
    for cohort in cohorts.values():
        cohort.covariates[:, STAGE] = cohort.covariates[:, STAGE].clip(max=1)
    cohorts["a"].covariates[:3, STAGE] = 2
    return cohorts


def test_a_small_site_that_nothing_can_hide_is_left_out_with_a_word():
    tiny = replace(site(8, 3), treatment=np.array([0.0, 1, 1]))
    result = run(plan(), sites(1) | {"tiny": tiny}, 5)
    assert '"tiny"' in warnings(result)["site_withheld"]
    w, y = sites(1)["a"].treatment, sites(1)["a"].outcome
    assert result.effects["crude"].estimate == pytest.approx(y[w == 1].mean() - y[w == 0].mean())
    assert "could be analysed" in repr(result)


def test_a_rare_class_costs_the_other_subgroups_only_a_few_rows():
    cohorts = sites()
    cohorts["a"].covariates[:2, SMOKER] = np.nan
    result = run(plan(subgroups=["smoker"]), cohorts, 5)
    no, yes, lacking = result.results.subgroups
    assert no.effects["doubly_robust"].ci_low and yes.effects["doubly_robust"].ci_low
    assert lacking.effects["doubly_robust"].estimate is None
    assert 600 - no.rows - yes.rows in (5, 10)
    assert '"smoker"' in warnings(result)["subgroup_withheld"]


def test_a_total_without_one_armed_sites_does_not_give_a_small_site_away():
    tiny = replace(site(8, 3), treatment=np.array([0.0, 1, 1]))
    cohorts = sites() | {"lone": lone(7, 1.0), "tiny": tiny}
    results = run(plan(subgroups=["smoker"]), cohorts, 5).results
    assert [name for name, each in results.sites.items() if each.rows is None] == ["lone", "tiny"]
    assert results.effects["doubly_robust"].rows is None
    assert {group.effects["doubly_robust"].rows for group in results.subgroups} == {None}


def test_a_subgroups_few_patients_at_sites_with_both_arms_are_not_left_to_subtraction():
    cohorts = with_three_at_the_last_stage() | {"none": lone(7, 0.0), "all": lone(8, 1.0)}
    results = run(plan(subgroups=["smoker", "stage"]), cohorts, 5).results
    assert results.effects["doubly_robust"].rows == 600
    *shown, last = (g.effects["doubly_robust"].rows for g in results.subgroups[2:])
    assert last is None and 5 <= 600 - sum(shown) <= 10


def test_the_sites_gaps_do_not_add_up_to_a_withheld_total():
    cohorts = with_three_at_the_last_stage()
    for name in "ab":
        cohorts[name].covariates[10:20, STAGE] = np.nan
    (gaps,) = run(plan(), cohorts, 5).results.missing
    assert (gaps.rows, gaps.sites) == (None, {"a": None, "b": None, "c": 0})
