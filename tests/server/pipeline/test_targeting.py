"""Whom to treat: known answers, the cell rules, and what a site refuses."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.question_worlds import whom_to_treat
from causalrff.common.errors import SiteError
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.targeting.benefits import benefits
from causalrff.common.queries.targeting.ranking import blocks
from causalrff.common.queries.targeting.rule import RULE, SPLITS, choosing
from causalrff.common.queries.targeting.splits import candidate_splits
from causalrff.server.pipeline.targeting import best_split
from tests.server.pipeline.overheard import Overheard
from tests.server.pipeline.studies import AGE, SMOKER, holds, plan, run, saved, site, sites

LOWER = {"column": "y", "type": "continuous", "better": "lower"}


@pytest.fixture(scope="module")
def study():
    """Treatment lowers the outcome by 3 in smokers over 60, and raises it by 1 in the others."""
    cohorts = sites(3, 500) | {"d": site(3, 70, strength=1.5)}
    for each in cohorts.values():
        helped = (each.covariates[:, AGE] >= 60) & (each.covariates[:, SMOKER] == 1)
        each.outcome[:] -= 4 * each.treatment * helped
    return cohorts, Overheard(plan(outcome=LOWER), cohorts, min_cell=5).run()


def test_the_fifths_and_the_rule_find_who_benefits(study):
    found = study[1].results.targeting
    # The 15% who benefit are three quarters of the first fifth.
    first, *rest = (each.effect for each in found.fifths)
    assert holds(first, -2) and all(abs(each.estimate - 1) < 3 * each.std_error for each in rest)
    # The best ranking's area is 4·p·ln(1/p), for the share p = 0.15 who benefit.
    assert holds(found.autoc, 1.14) and found.autoc.ci_low > 0.7
    (treated,) = (leaf for leaf in found.rule.leaves if leaf.treat)
    assert "smoker is yes" in treated.words and "age is at least" in treated.words
    assert found.rule.against == "none" and holds(found.rule.gain, 0.45)
    assert holds(found.rule.gain_over_all, 0.85)
    assert sum(leaf.share for leaf in found.rule.leaves) == pytest.approx(1)


def test_patients_with_the_same_covariates_are_not_ranked_by_their_own_outcomes():
    cohorts = {
        name: replace(each, covariates=each.covariates[:, [SMOKER]])
        for name, each in sites(2, 400, strength=0, effect=0).items()
    }
    for each in cohorts.values():
        each.outcome[:] -= 3 * each.treatment * each.covariates[:, 0]
    study = plan(outcome=LOWER, covariates={"smoker": {"type": "binary"}})
    first, _, *rest = (each.effect for each in run(study, cohorts).results.targeting.fifths)
    assert holds(first, -3) and all(abs(each.estimate) < 3 * each.std_error < 0.9 for each in rest)


def at_home(study, name):
    cohorts, heard = study
    rows = Rows(heard.study, cohorts[name], name, min_cell=5)
    return rows, heard.requests["ranking"][name], heard.requests["rule"][name]


@pytest.mark.parametrize("name", ["a", "d"])
def test_every_block_of_ranks_has_five_outcomes_in_each_arm(study, name):
    rows, request, _ = at_home(study, name)
    found = benefits(rows, request)
    order, edges = blocks(found)
    parts = np.split(rows.cohort.treatment[found.at[order]], edges[1:-1] * len(order) // 10)
    assert min(min(np.sum(each == 0), np.sum(each == 1)) for each in parts) >= 5
    assert len(parts) == 10 if name == "a" else 2 <= len(parts) <= 5


def test_a_small_site_adds_nothing_for_a_small_side_or_leaf(study):
    rows, request, rule = at_home(study, "d")
    found, covariates = benefits(rows, request), rows.cohort.covariates
    arm, chooses = rows.cohort.treatment[found.at].astype(int), choosing(found)

    def is_large(cell):
        return np.bincount(arm[cell & found.usable], minlength=2).min() >= 5

    large = [is_large(each & ~chooses) for each in rule.tree.members(covariates, found.at)]
    assert list(RULE.compute(rows, rule).benefit.sums[:3, 1] != 0) == large != [True] * 3
    root = replace(rule, tree=replace(rule.tree, splits=rule.tree.splits[:0]))
    sides = [each.holds(covariates, found.at) for each in candidate_splits(request.scoring)]
    large = [is_large(each & chooses) and is_large(~each & chooses) for each in sides]
    assert list(SPLITS.compute(rows, root).departures[0] != 0) == large
    assert any(large) and not all(large)


def test_the_rows_that_judge_have_no_say_in_the_rule_s_sums(study):
    rows, request, rule = at_home(study, "a")
    found = benefits(rows, request)
    first = replace(rule, tree=replace(rule.tree, splits=rule.tree.splits[:1]))
    chosen, judged = SPLITS.compute(rows, first), RULE.compute(rows, rule)
    found.seen[~choosing(found)] += 100
    assert SPLITS.compute(rows, first).digest == chosen.digest
    found.seen[:] += np.where(choosing(found), 100, -100)
    assert RULE.compute(rows, rule).benefit.sums == pytest.approx(judged.benefit.sums)


def test_a_site_judges_one_rule_and_no_other(study):
    heard, rule = study[1], study[1].requests["rule"]["a"]
    for other in (replace(rule, treat=1 - rule.treat), replace(rule, treat=rule.treat[:1])):
        with pytest.raises(SiteError):
            heard.ask(RULE, {"a": other})


def test_sums_that_chance_explains_give_no_split(study):
    sums = study[1].totals["splits"]
    assert best_split(sums) and not best_split(replace(sums, departures=sums.departures / 10))


def test_the_report_has_the_rule_or_says_why_not(tmp_path):
    outcome = {"column": "y", "type": "binary", "better": "higher"}
    written = saved(run(plan(outcome=outcome), sites(binary=True, effect=0, slope=3)), tmp_path)
    assert written["targeting"]["fifths"][0]["effect"]["ci_low"] > 0
    assert "The rule is to treat where age is at least" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "targeting.csv").exists()
    small = run(plan(outcome=LOWER), sites(3, 18)).results
    assert small.targeting is None and "Whom to treat" in [each.what for each in small.absent]


@pytest.mark.slow
def test_without_heterogeneity_the_area_seldom_differs_from_zero():
    runs = [whom_to_treat(0.0, 0.0, seed)["autoc"] for seed in range(200, 220)]
    z = np.array([each["error"] / each["std_error"] for each in runs])
    assert np.sum(np.abs(z) > 1.96) <= 2 and 0.5 < z.std() < 1.2


@pytest.mark.slow
def test_a_survival_study_with_clusters_ranks_by_the_risk_at_its_horizon():
    cohorts = {}
    for name, each in sites(3, 400).items():
        random, old = np.random.default_rng(ord(name)), each.covariates[:, AGE] >= 60
        time = random.exponential(np.exp(each.treatment * np.where(old, 1.5, -1.5)))
        leaves, wards = random.uniform(0.5, 3, 400), np.arange(400) // 4
        cohorts[name] = replace(
            each, outcome=1.0 * (time < leaves), time=np.minimum(time, leaves), cluster=wards
        )
    outcome = LOWER | {"type": "survival", "time": "t", "horizon": 1}
    found = run(plan(outcome=outcome, cluster="ward"), cohorts).results.targeting
    helped, harmed = np.exp(-1) - np.exp(-np.exp([-1.5, 1.5]))
    assert holds(found.fifths[0].effect, helped) and holds(found.fifths[-1].effect, harmed)
    assert found.rule.gain.ci_low > 0
