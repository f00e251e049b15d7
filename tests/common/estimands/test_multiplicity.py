import numpy as np
import pytest
from scipy.stats import t

from causalrff.common.estimands.multiplicity import empirical_null, holm


def test_holm_steps_down_and_never_falls():
    assert holm(np.array([0.04, 0.01, 0.03, 0.005])) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm(np.array([0.6, 0.9])).tolist() == [1, 1]


def test_one_more_error_lies_in_the_empirical_null_19_times_in_20():
    draws = np.random.default_rng(0).normal(2, 3, (2000, 11))
    centre, scale = np.array([empirical_null(each[1:]) for each in draws]).T
    inside = np.abs(draws[:, 0] - centre) < t.ppf(0.975, 9) * scale
    assert inside.mean() == pytest.approx(0.95, abs=0.015)
    assert empirical_null(np.zeros(10))[1] > 1
