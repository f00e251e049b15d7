"""A site that alone has an arm is not hidden by the other arm's sites."""

import numpy as np

from causalrff.common.privacy.cells import LEAST_MIN_CELL, ROWS_PER_WEIGHT, is_small
from causalrff.common.queries.scoring.score import ScoreQuery
from tests.promise.clinics import STAGE, cohorts, plan, transcript, values

ROWS = 96


def trial_and_registries(outcome="continuous"):
    study = plan(outcome, external_controls=True)
    sites = cohorts(study, ROWS)
    for name, site in sites.items():
        site.treatment[:] = name == "a"
    return study, sites


def test_its_small_counts_are_in_no_total_and_its_rows_cover_every_weight():
    study, sites = trial_and_registries()
    sites["a"].covariates[:2, STAGE] = 2
    heard = transcript(study, sites)
    (tally,), (cells,), (score,) = (values(heard, name) for name in ("tally", "cells", "score"))
    for counts in (tally["covariates"], cells["sizes"], cells["differences"]):
        assert not is_small(counts, LEAST_MIN_CELL).any()
    assert not (score["histogram"][1] % LEAST_MIN_CELL).any()
    weights = [len(each[f"models#{at}.shift"]) for each in values(heard, "fit") for at in (0, 1)]
    assert max(weights) == ROWS // ROWS_PER_WEIGHT


def test_its_few_events_are_in_no_sum():
    study, sites = trial_and_registries("binary")
    sites["a"].outcome[:] = np.arange(ROWS) < 2
    heard = transcript(study, sites)
    (tally,), (score,) = values(heard, "tally"), values(heard, "score")
    assert np.all(tally["outcome"][:2, 1] < 0)
    assert not score["averages.crude.sums"][:, 2:].any()
    assert not values(heard, "site_score")


def test_the_only_other_site_cannot_take_its_own_share_off_and_count_them(monkeypatch):
    keys = {"estimand": "att", "sites": ["a", "b"], "subgroups": ["smoker"]}
    study = plan("binary", external_controls=True, model={"frequencies": 16}, **keys)
    sites, sent, compute, counted = cohorts(study, ROWS, (1, 1)), {}, ScoreQuery.compute, []
    sites["a"].treatment[:], sites["b"].treatment[:] = 1, 0
    monkeypatch.setattr(
        ScoreQuery, "compute", lambda *given: sent.setdefault(given[1].site, compute(*given))
    )
    for patient in range(10):
        sites["a"].outcome[:] = np.arange(ROWS) == patient
        sent.clear()
        transcript(study, sites)
        own, (subgroups,) = sent["a"].averages, sent["a"].subgroups
        counted.append(own.adjusted.sums[0, 1, -1] - own.model[0, 1])
        assert not subgroups.averages.adjusted.sums.any()
    assert np.std(counted) > 0.5 * LEAST_MIN_CELL**0.5


def test_the_few_events_of_a_site_with_one_arm_are_not_left_by_the_other_sites_figures():
    study = plan("binary", sites=["a", "b", "c", "d"])
    sites = cohorts(study, ROWS, slopes=(1, 1, 1, 1))
    sites["a"].treatment[:], sites["a"].outcome[:] = 1, np.arange(ROWS) < 2
    heard = transcript(study, sites)
    own = sum(each["averages.crude.sums"] for each in values(heard, "site_score"))
    left = values(heard, "score")[0]["averages.crude.sums"] - own
    assert left[0, -1] > 2 * LEAST_MIN_CELL
