"""The tests of whether effects differ find what is there, and seldom what is not."""

import numpy as np
import pytest

from tests.server.pipeline.studies import SMOKER, plan, run, site, sites


def test_subgroups_that_differ_only_by_their_sites_case_mix_have_no_interaction():
    cohorts = {"a": site(0, 500, effect=0), "b": site(1, 500, effect=2)}
    for each, share in zip(cohorts.values(), (0.1, 0.9), strict=True):
        each.outcome[:] -= 0.5 * each.covariates[:, SMOKER]
        each.covariates[:, SMOKER] = np.arange(500) < 500 * share
    no, yes = run(plan(subgroups=["smoker"]), cohorts, 5).results.subgroups
    assert no.effects["doubly_robust"].ci_high + 0.5 < yes.effects["doubly_robust"].ci_low
    assert no.interaction_p > 0.001


def test_subgroups_that_differ_within_sites_have_one():
    cohorts = sites(3, 400)
    for each in cohorts.values():
        each.outcome[:] += each.treatment * each.covariates[:, SMOKER]
    assert run(plan(subgroups=["smoker"]), cohorts, 5).results.subgroups[0].interaction_p < 0.001


def test_levels_that_never_share_a_site_cannot_be_compared():
    cohorts = sites(2)
    cohorts["a"].covariates[:, SMOKER], cohorts["b"].covariates[:, SMOKER] = 0, 1
    assert run(plan(subgroups=["smoker"]), cohorts).results.subgroups[0].interaction_p is None


def test_real_differences_between_patients_have_a_slope_near_one():
    result = run(plan(), sites(3, 500, slope=0.7))
    assert result.results.heterogeneity.slope == pytest.approx(1, abs=0.25)
    assert result.model.heterogeneity_confirmed


@pytest.mark.slow
@pytest.mark.long
def test_with_one_effect_for_all_the_tests_keep_their_size():
    p_values = []
    for seed in range(1000, 1450, 3):
        cohorts = {name: site(seed + at) for at, name in enumerate("abc")}
        found = run(plan(subgroups=["stage"]), cohorts, 5).results
        tests = found.heterogeneity.p_value, found.between_sites.p_value
        p_values.append([*tests, found.subgroups[0].interaction_p])
    # A true 5% gives more than 14 of 150 about once in 150 times.
    assert np.all(np.sum(np.less(p_values, 0.05), axis=0) <= 14)
