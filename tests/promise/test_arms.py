"""The promise holds for a third arm as it does for the first two."""

from dataclasses import replace

import numpy as np
import pytest

from causalrff.client.site.policy import Policy, refusal
from causalrff.common.queries.pursue import may_pursue
from causalrff.simulation.memory import run_cohorts
from causalrff.simulation.transcript import Transcribed
from tests.promise.clinics import SMOKER, STAGE, cohorts, plan, transcript
from tests.promise.test_lone_patients import ROWS, SCORES, differing
from tests.promise.test_small_site import Overheard

ARMS = {"column": "drug", "arms": ["none", "low", "high"]}


def three_arms(study):
    """The first four of each site, and every third row, are in the last arm."""
    sites = cohorts(study, ROWS)
    for site in sites.values():
        site.treatment[:4] = site.treatment[::3] = 2
    return sites


def level(sites, patient):
    """It is common in the other arms, so only a count of the third shows it to be rare."""
    for site in sites.values():
        site.covariates[(site.treatment < 2) & (np.arange(ROWS) % 2 == 0), STAGE] *= 2
    sites["a"].covariates[patient, STAGE] = 2


def event(sites, patient):
    for site in sites.values():
        site.outcome[site.treatment == 2] = 0
    sites["a"].outcome[patient] = 1


@pytest.mark.parametrize(("outcome", "mark"), [("continuous", level), ("binary", event)])
def test_no_lent_sum_depends_on_who_in_the_third_arm_has_the_mark(outcome, mark):
    study, heard = plan(outcome, treatment=ARMS), []
    for patient in (0, 1):
        sites = three_arms(study)
        sites["a"].covariates[:2, SMOKER] = sites["a"].outcome[:2] = 0, 1
        mark(sites, patient)
        heard.append(transcript(study, sites))
    found = differing(*heard)
    assert {query for query, _ in found} <= SCORES
    assert not [name for _, name in found if name == "baseline" or name.endswith("crude.sums")]


def heard_and_found(study, sites):
    heard, policy = [], Policy(min_arm=0)
    results, _ = run_cohorts(study, sites, policy, wrap=lambda each: Transcribed(each, heard))
    return heard, results


def test_a_level_that_one_patient_of_the_third_arm_has_is_in_no_comparison_s_tables():
    study = plan(treatment=ARMS, subgroups=["stage"])
    level(sites := three_arms(study), 0)
    _, results = heard_and_found(study, sites)
    assert {cell.count for cell in results.baseline[4].arms.values()} == {None}
    for each in results.comparisons:
        (group,) = (group for group in each.subgroups if group.level == "III")
        assert (group.rows, group.effects["crude"].estimate) == (None, None)
        assert [line.after for line in each.balance if line.level == "III"] == [None]


def test_a_small_third_arm_is_in_no_figure_of_its_site_s_own():
    study = plan(treatment=ARMS)
    sites = three_arms(study)
    sites["a"].treatment[3:] %= 2
    assert "the high arm has 3 rows" in refusal(Policy(), study, sites["a"])[1]
    heard, results = heard_and_found(study, sites)
    own = {(query, *who): arrays for query, who, arrays in heard if len(who) == 1}
    # Both other sites are needed to hide its three patients, in case one of them tells.
    assert "site_score" not in {query for query, _ in own}
    assert not own["profile", "a"]["mean"].any()
    for each in results.comparisons:
        assert each.effect.rows == 3 * ROWS
        assert {found.estimate for found in each.site_effects["a"].values()} == {None}
    assert set(results.sites["a"].arms.values()) == {None}


def test_a_small_third_arm_that_no_other_site_can_hide_is_in_no_sum():
    study, heard = plan(treatment=ARMS, sites=["a", "b"]), []
    for turn in (0, 3):
        sites = {k: v for k, v in three_arms(plan(treatment=ARMS)).items() if k != "c"}
        sites["a"].treatment[3:] %= 2
        # The three get other patients' outcomes, so the bare counts below each value stay.
        sites["a"] = replace(sites["a"], outcome=np.roll(sites["a"].outcome, turn))
        lines, results = heard_and_found(study, sites)
        heard.append(lines)
    assert not differing(*heard)
    assert '"a"' in {each.code: each.message for each in results.warnings}["site_withheld"]


@pytest.mark.parametrize("small", [0, 2])
def test_two_large_arms_do_not_vouch_for_the_weights_of_a_small_one(small):
    study = plan(treatment=ARMS, model={"frequencies": 16})
    sites = cohorts(study, rows=900)
    for site in sites.values():
        site.treatment[:] = (small + 1 + site.treatment) % 3
        site.treatment[:12] = small
    requests = {name: request for name, request, _ in Overheard(study, sites).exchanges}
    group = requests["fit"].state.pool.group
    part, shared = group.kernels.features(study, 0).part, group.most_shared(study, 0)
    # One site can take its own 12 off the total, and the model has far more weights than 24 cover.
    assert np.sum(part == 2) > 2 * 24 / 3
    assert 1 < np.sum(part[:shared] == 2) <= 24 / 3
    assert np.sum(part[requests["signature"].directions(study)[0]] == 2) <= 12 / 3
    assert not len(requests["fit"].terms)
    assert not may_pursue(group.kernels.basis).any()
