"""A stated probability of treatment that the data contradict stops the run, with the cause."""

from dataclasses import replace

import numpy as np
import pytest

from causalrff.common.errors import InputError
from tests.server.pipeline.studies import holds, plan, run, site, sites


def trial(probability, **keys):
    return plan(treatment={"column": "w", "probability": probability}, **keys)


def test_arms_of_the_wrong_size_stop_it():
    with pytest.raises(InputError, match=r"sizes contradict.* 6\d% were treated, against 33%"):
        run(trial(1 / 3), sites(strength=0, shift=np.log(2)))


def test_one_site_with_its_own_ratio_is_named_and_can_be_given_it():
    cohorts = sites(2, strength=0) | {"odd": site(5, strength=0, shift=np.log(4))}
    with pytest.raises(InputError, match=r'at "odd".*for each site'):
        run(trial(0.5), cohorts)
    assert holds(run(trial({"a": 0.5, "b": 0.5, "odd": 0.8}), cohorts).effects["doubly_robust"], 1)


def test_a_covariate_that_predicts_the_arm_is_named():
    with pytest.raises(InputError, match='depends on "age",'):
        run(trial(0.5), sites())


def test_randomised_wards_may_be_uneven_if_they_are_declared():
    ward, cohorts = np.arange(400) // 40, {}
    for name, each in sites(3, 400, strength=0, effect=0).items():
        treatment = 1.0 * (ward < 7)
        cohorts[name] = replace(each, treatment=treatment, outcome=each.outcome + np.sin(5 * ward))
    with pytest.raises(InputError, match="`cluster`"):
        run(trial(0.5), cohorts)
    cohorts = {name: replace(each, cluster=ward) for name, each in cohorts.items()}
    result = run(trial(0.5, cluster="ward"), cohorts)
    assert holds(result.effects["doubly_robust"], 0) and result.model.fitted.design_effect > 5
