"""The scores are doubly robust, and their variance is that of the estimate."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from causalrff.common.estimands.moments import ScoreMoments
from causalrff.common.estimands.scores import ESTIMANDS, ModelErrors, Nuisances, largest_weights
from causalrff.common.records import triangle


def patients(seed, rows, wrong=""):
    """The effect is 1 + x. Outcomes go missing by x and by arm."""
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, rows)
    treated, means = expit(x), np.column_stack([x, 1 + 2 * x])
    recorded, arm = expit(1 - np.add.outer(x / 2, [0, 0.5])), 1 * (random.random(rows) < treated)
    outcome = random.normal(means[range(rows), arm])
    outcome[random.random(rows) > recorded[range(rows), arm]] = np.nan
    if wrong == "weights":
        treated, recorded = np.full(rows, 0.5), np.ones((rows, 2))
    means = means * (wrong != "outcome")
    propensity = np.column_stack([1 - treated, treated])
    return Nuisances(x[:, None], arm, outcome, means, propensity, recorded, np.full(2, 50))


def moments(estimand, rows):
    columns = ESTIMANDS[estimand].scores(rows).columns
    return ScoreMoments(columns.sum(axis=0), triangle(columns.T @ columns)).centred(len(columns))


def effect(found):
    means, covariance = found.solve()
    return means[1] - means[0], np.sqrt(np.array([-1, 1]) @ covariance @ [-1, 1])


@pytest.mark.parametrize("wrong", ["outcome", "weights"])
@pytest.mark.parametrize("estimand", ["ate", "att", "atc"])
def test_one_right_model_is_enough(estimand, wrong):
    x = np.linspace(-2, 2, 1001)
    truth = np.average(1 + x, weights={"att": expit(x), "atc": expit(-x)}.get(estimand))
    value, error = effect(moments(estimand, patients(0, 500_000, wrong)))
    assert abs(value - truth) < 3 * error < 0.07


def test_overlap_weights_need_only_the_propensity():
    rows = patients(0, 500_000, "outcome")
    rows = replace(rows, outcome=rows.outcome + rows.arm * rows.covariates[:, 0] ** 2)
    x = np.linspace(-2, 2, 1001)
    value, error = effect(moments("ato", rows))
    assert abs(value - np.average(1 + x + x**2, weights=expit(x) * expit(-x))) < 3 * error < 0.07
    assert abs(value - np.mean(1 + x + x**2)) > 0.2


@pytest.mark.parametrize("estimand", ["ate", "att", "atc", "ato"])
def test_the_standard_error_is_the_estimates_spread(estimand):
    values, errors = np.array([effect(moments(estimand, patients(s, 600))) for s in range(800)]).T
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.07)


def test_differences_keep_the_effect_and_lose_the_means():
    whole = moments("att", patients(0, 100))
    assert effect(whole.differences()) == pytest.approx(effect(whole))
    assert whole.differences().solve()[0][0] == 0 != whole.solve()[0][0]


def test_a_rare_arm_may_have_larger_weights():
    assert largest_weights(np.array([0.99, 0.01])) == pytest.approx([50, 500])


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_the_bias_bound_is_the_bias_that_aligned_errors_leave(estimand):
    true, scorer, size = patients(0, 2000), ESTIMANDS[estimand], np.full(2000, 0.01)
    treated = expit(logit(true.propensity[:, 1]) + size)

    def weighted_errors(rows):
        wrong = replace(rows, expected=rows.expected + size[:, None])
        return np.sum((scorer.scores(wrong).value - scorer.scores(rows).value), axis=0)

    moved = replace(true, propensity=np.column_stack([1 - treated, treated]))
    left = np.abs(weighted_errors(moved) - weighted_errors(true))
    bound = scorer.bias_bounds(true, ModelErrors(size, size, 0 * size)).sum(axis=0)
    np.testing.assert_allclose(bound, left, rtol=0.02, atol=1e-9)
