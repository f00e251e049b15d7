"""Sensitivity analyses, and a site's refusal of one that would expose a few patients."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.analyses import ANALYSES, hospitals, truths
from benchmarks.further_outcomes import plan
from causalrff.client.site.plan_text import describe_plan
from causalrff.client.site.policy import Policy
from tests.promise.test_blinding import Recorded
from tests.server.pipeline.studies import run, saved

OLDER = ANALYSES[0]
COLUMNS = ("covariates", "treatment", "outcome")
NO_LIMITS = Policy(min_rows=0, min_arm=0)


def test_each_kind_of_variant_finds_its_own_truth(tmp_path):
    others = [
        {"name": "unadjusted", "covariates": []},
        {"name": "smokers", "eligibility": {"smoker": {"levels": ["Yes"]}}},
    ]
    study, sites = plan(False, 0, analyses=ANALYSES + others), hospitals(0, 600)
    result = run(study, sites, min_cell=5)
    *found, unadjusted, smokers = (each.effect for each in result.results.analyses)
    for effect, truth in zip(found, truths(), strict=True):
        assert abs(effect.estimate - truth) < 3 * effect.std_error < 0.35
    assert unadjusted.estimate == pytest.approx(result.effects["crude"].estimate, abs=0.03)
    assert smokers.rows == sum(each.covariates[:, 1].sum() for each in sites.values())
    assert saved(result, tmp_path)["analyses"][0]["name"] == "older"
    assert (tmp_path / "figure-analyses.svg").exists()
    assert "older (age: from 0)" in describe_plan(study)


@pytest.mark.slow
def test_a_criterion_on_a_confounder_with_gaps_keeps_its_truth():
    sites = hospitals(5, 400)
    for each in sites.values():
        each.covariates[:150, 0] = np.nan
    results = run(plan(False, 0, analyses=[OLDER]), sites, min_cell=5).results
    assert results.missing_confounders.covariates[0].borrowed
    whole = {
        name: replace(c, **{k: getattr(c, k)[150:] for k in COLUMNS}) for name, c in sites.items()
    }
    (alone,) = run(plan(False, 0, analyses=[OLDER]), whole, min_cell=5).results.analyses
    found = results.analyses[0].effect
    assert found.estimate == pytest.approx(alone.effect.estimate, abs=found.std_error / 2)
    assert found.std_error == pytest.approx(alone.effect.std_error, rel=0.1)


def test_a_site_refuses_rows_that_differ_from_another_s_by_a_few():
    sites = hospitals(1)
    for each in sites.values():
        each.covariates[:2, 0] = -0.0001  # between two analyses' bounds, at every site
    sites["a"].covariates[2, 2] = 9  # beyond a third's, at one
    variants = [
        OLDER,
        {"name": "nearly", "eligibility": {"age": {"min": -0.0002}}},
        {"name": "light", "eligibility": {"weight": {"max": 8}}},
        {"name": "one", "eligibility": {"weight": {"min": 8}}},
        {"name": "none", "eligibility": {"weight": {"min": 80}}},
    ]
    federation = Recorded(sites, plan(False, 0, analyses=variants))
    results = federation.run()
    counts = [(each.sites, each.refused) for each in results.analyses]
    assert counts == [(3, 0), (0, 3), (2, 1), (0, 1), (0, 0)]
    assert results.analyses[1].effect.note.startswith("refused")
    assert results.analyses[2].effect.rows == 400
    assert "analysis_refused" in [each.code for each in results.warnings]
    (heard,) = (values for query, _, values in federation.heard if query == "analyses")
    assert not any(
        np.any(v) for k, v in heard.items() if k.startswith(("analyses#1", "analyses#3"))
    )


def test_no_crude_difference_can_be_taken_from_a_subgroup_s_or_a_hidden_site_s():
    sites = hospitals(2)
    for each in sites.values():
        each.covariates[:, 1] = each.covariates[:, 0] >= 0
    sites["a"].covariates[np.argmax(sites["a"].covariates[:, 1]), 1] = 0  # older, and no smoker
    sites["c"] = hospitals(3, 8)["c"]
    sites["d"], sites["e"] = hospitals(4, 300)["a"], hospitals(4, 300)["b"]
    variants = [OLDER, {"name": "crude", "covariates": []}]
    federation = Recorded(sites, plan(False, 0, analyses=variants, subgroups=["smoker"]), NO_LIMITS)
    results = federation.run()
    (heard,) = (values for query, _, values in federation.heard if query == "analyses")
    assert heard["analyses#0.rows"].sum() - heard["analyses#0.units"].sum() >= 5
    hidden = [each["crude"].estimate is None for each in results.site_effects.values()]
    assert results.analyses[1].refused == sum(hidden) > 1


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"analyses": [{"name": "same"}]}, "changes nothing"),
        ({"analyses": [OLDER, OLDER]}, "twice"),
        ({"analyses": [{"name": "x", "covariates": ["agee"]}]}, "is not a covariate"),
        ({"analyses": [{"name": "x", "eligibility": {"smoker": {"min": 1}}}]}, "takes levels"),
        ({"analyses": [{"name": "x", "eligibility": {"age": {"levels": [1]}}}]}, "takes min"),
        ({"analyses": [{"name": n, "estimand": n} for n in ("att", "atc")]}, "Keep one"),
        ({"confounding": "latent"}, "fits one model"),
        ({"privacy": {"epsilon": 1, "delta": 1e-6}}, "on one analysis"),
    ],
)
def test_a_plan_that_cannot_be_served_is_refused(keys, words):
    with pytest.raises(ValidationError, match=words):
        plan(False, 0, **{"analyses": [OLDER]} | keys)
