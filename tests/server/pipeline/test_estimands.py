"""The effect in the controls, and with overlap weights, through a whole study."""

import numpy as np
import pytest
from scipy.special import expit

from causalrff.report.wording import answer
from tests.server.pipeline.studies import holds, plan, run, saved, sites


@pytest.mark.parametrize(
    ("estimand", "words"), [("atc", "among the controls"), ("ato", "could have had either arm")]
)
def test_the_estimate_is_for_the_population_that_the_plan_names(estimand, words, tmp_path):
    z = np.random.default_rng(0).standard_normal(100_000)
    treated = expit(1 + 1.2 * z)
    truth = np.average(1 + 2 * z, weights=(1 - treated) * (treated if estimand == "ato" else 1))
    cohorts = sites(3, 300, slope=2, strength=1.2, shift=1)
    result = run(plan(estimand=estimand, subgroups=["smoker"]), cohorts, min_cell=5)
    found = result.effects["doubly_robust"]
    assert holds(found, truth) and not holds(found, 1)
    assert words in answer(result.results)
    written = saved(result, tmp_path)
    for table in (written["contrasts"], written["subgroups"][0]["contrasts"]):
        assert list(table) == ["crude", "ate", estimand]
