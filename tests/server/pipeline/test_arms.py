"""Studies of more than two arms."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.arm_worlds import LABELS, Doses, compared
from causalrff.client.site.policy import Policy
from causalrff.common.errors import InputError
from causalrff.common.estimands.scores import ESTIMANDS, Nuisances
from causalrff.common.models.propensity import arm_probabilities, pairwise_probabilities
from tests.server.pipeline.studies import holds, plan, run, saved, sites, warnings


def near(found, truth, std_errors=3):
    return abs(found.estimate - truth) < std_errors * found.std_error


def test_pairwise_probabilities_give_every_arm_s():
    every = np.random.default_rng(0).dirichlet(np.ones(5), 20)
    assert arm_probabilities(pairwise_probabilities(every)) == pytest.approx(every)
    assert arm_probabilities(np.array([[1.0, 1.0]])) == pytest.approx(np.array([[0, 0.5, 0.5]]))


def test_overlap_weights_carry_the_error_of_the_propensity():
    every, arm = np.random.default_rng(0).dirichlet(np.ones(4), 8), np.arange(8) % 4
    patients = Nuisances(every, arm, arm * 0.0, every, every, every, np.full(4, 50))
    tilt = ESTIMANDS["ato"].tilt(patients)
    assert tilt == pytest.approx(1 / np.sum(1 / every, axis=1))
    moved = replace(patients, propensity=every + 1e-7 * (patients.in_arm - every))
    slope = (ESTIMANDS["ato"].tilt(moved) - tilt) / 1e-7
    assert ESTIMANDS["ato"].weight(patients) == pytest.approx(tilt + slope, abs=1e-4)


@pytest.mark.parametrize(
    ("doses", "estimand"),
    [
        (Doses(), "ate"),
        (Doses("binary", lost=True), "atc"),
        (Doses("survival"), "ate"),
        pytest.param(Doses(arms=6), "ato", marks=pytest.mark.slow),
    ],
)
def test_each_arm_is_compared_with_the_reference(doses, estimand, tmp_path):
    cohorts = doses.draw(1, 600)
    result = doses.fit(cohorts, Policy(), estimand=estimand)
    found, labels = saved(result, tmp_path), LABELS[: doses.arms]
    assert [each["arm"] for each in found["comparisons"]] == list(labels[1:])
    arm, outcome = (
        np.concatenate([getattr(each, key) for each in cohorts.values()])
        for key in ("treatment", "outcome")
    )
    assert found["total"]["arms"] == dict(zip(labels, np.bincount(arm.astype(int)), strict=True))
    means = result.results.arms
    for at, (each, truth) in enumerate(
        zip(result.comparisons, doses.truths(estimand), strict=True), 1
    ):
        assert near(each.effect, truth)
        difference = means[each.arm].doubly_robust.estimate - means["none"].doubly_robust.estimate
        assert each.effect.estimate == pytest.approx(difference)
        assert (each.p_value < 0.05) != holds(each.effect, 0)
        assert each.holm_p_value >= each.p_value
        assert abs(each.balance[0].after) < abs(each.balance[0].before) / 2
        if each.survival:
            ends = [each.survival.curves[name][-1].risk for name in ("treated", "control")]
            assert ends[0] - ends[1] == pytest.approx(each.effect.estimate, abs=1e-4)
            assert each.survival.follow_up["treated"].events == means[each.arm].events
        else:
            crude = np.nanmean(outcome[arm == at]) - np.nanmean(outcome[arm == 0])
            assert each.effects["crude"].estimate == pytest.approx(crude, abs=1e-6)
            assert each.effects["crude"].rows == np.sum(np.isin(arm, [0, at]) & ~np.isnan(outcome))
    # The sickest have the last arm, which hides most of its benefit.
    assert not near(result.comparisons[-1].effects["crude"], doses.truths(estimand)[-1])
    patients = np.random.default_rng(0).standard_normal((200, 4))
    for at, truth in enumerate(doses.means(patients).T[1:], 1):
        predicted = result.model.predict(patients, "a", at).outcome_treated
        assert np.std(predicted - truth) < 0.5 * truth.std()


def test_listing_two_arms_changes_no_digit():
    plain = run(plan(), sites(2, 100)).results
    listed = run(plan(treatment={"column": "w", "arms": ["no", "yes"]}), sites(2, 100)).results
    (only,) = listed.comparisons
    assert (only.arm, only.effect) == ("yes", plain.effects["doubly_robust"])
    assert (listed.effects, listed.arms, plain.comparisons) == (plain.effects, plain.arms, [])


def test_a_site_that_lacks_an_arm_is_named_and_is_in_no_comparison(tmp_path):
    doses = Doses()
    cohorts = doses.draw(2, 200)
    cohorts["c"] = replace(cohorts["c"], treatment=np.minimum(cohorts["c"].treatment, 1))
    result = doses.fit(cohorts, Policy())
    assert 'site "c" (lacking: "high")' in warnings(result)["one_arm_site"]
    assert [each.effect.rows for each in result.comparisons] == [400, 400]
    assert "that had every arm" in repr(result)
    saved(result, tmp_path)
    with pytest.raises(InputError, match='no eligible patient is in "high"'):
        doses.fit({"c": cohorts["c"]})


def test_an_arm_that_is_unlike_the_reference_stops_every_comparison(tmp_path):
    doses = Doses()
    cohorts = doses.draw(3, 200)
    for each in cohorts.values():
        each.covariates[each.treatment == 2, 2] += 12
    result = doses.fit(cohorts)
    assert [each.effect.estimate for each in result.comparisons] == [None, None]
    assert warnings(result)["no_overlap"].startswith('For "high" against "none"')
    saved(result, tmp_path)


def test_a_confounder_of_the_last_arm_alone_is_mended_where_it_is_missing():
    doses, random, cohorts = Doses(), np.random.default_rng(4), Doses().draw(4, 600)
    for each in cohorts.values():
        x = each.covariates
        arm = np.where(
            random.random(600) < 1 / (1 + np.exp(1 - 1.2 * x[:, 0])), 2, np.arange(600) % 2
        )
        each.treatment[:], each.outcome[:] = arm, random.normal(2 * x[:, 0] + arm)
        x[random.random(600) < 0.3, 0] = np.nan
    low, high = doses.fit(cohorts).comparisons
    biases = [each.missing_confounders.covariates[0].bias for each in (low, high)]
    assert abs(biases[0]) < 0.15 < 0.4 < biases[1]
    assert near(high.effect, 2)
    assert not near(high.missing_confounders.with_indicators, 2)


def test_a_trial_s_stated_probabilities_are_used_and_checked():
    def trial(stated):
        return {"column": "dose", "arms": LABELS[:3], "probability": stated}

    doses = Doses(selection=0)
    result = doses.fit(doses.draw(5), treatment=trial([0.333] * 3))
    assert all(map(near, (each.effect for each in result.comparisons), doses.truths()))
    with pytest.raises(InputError, match='had "high", against 15%'):
        doses.fit(doses.draw(5), treatment=trial([0.52, 0.33, 0.15]))
    with pytest.raises(InputError, match='depends on "x0"'):
        doses.fit(Doses().draw(5), treatment=trial([0.333] * 3))


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("world", ["Continuous", "Binary, with missing outcomes", "Survival"])
def test_intervals_cover_each_arm_s_effect(world):
    lines = [each for seed in range(100) for each in compared(world, seed).values()]
    errors, std_errors, held = np.array([list(each.values()) for each in lines], float).T
    assert abs(errors.mean()) < 0.5 * std_errors.mean()
    assert 0.92 <= held.mean() <= 0.98
