"""A patient who alone has something cannot be read from what a coordinator hears.

Most tests give the mark to one patient, and then to another of the same site and arm. If every sum
is the same in both studies, no sum or difference of sums can tie the mark to that patient's row.
"""

import numpy as np
import pytest

from causalrff.common.privacy.cells import LEAST_MIN_CELL
from causalrff.common.records import symmetric
from tests.promise.clinics import SMOKER, STAGE, X0, cohorts, plan, transcript, values
from tests.released.recoveries import lone_patients

# A site tunes on all of so few rows at once, so their secret order changes no sum.
ROWS = 96
# These use the site's own model, which does adjust for the mark, and its weights stay at home.
SCORES = {"score", "site_score", "omission", "latent_bias", "latent_own_bias"}


def readable(name, array):
    """Without the random numbers, which change with any of a site's rows."""
    if name == "sizes":
        return np.minimum(array, 3 * ROWS + 1)
    limits = {"differences": LEAST_MIN_CELL, "against": 1}
    return np.minimum(np.abs(array), limits[name]) if name in limits else array


def differing(first, second):
    """The names of the arrays in which two transcripts differ beyond single precision."""
    assert [line[:2] for line in first] == [line[:2] for line in second]
    found = set()
    for (query, _, ours), (_, _, theirs) in zip(first, second, strict=True):
        for name in ours:
            a, b = readable(name, ours[name]), readable(name, theirs[name])
            tolerance = 1e-4 * np.abs(a).max(initial=0) * (a.dtype.kind == "f")
            if a.shape != b.shape or np.any(np.abs(a - b) > tolerance):
                found.add((query, name))
    return found


def twins(study, mark):
    """The transcripts when the first patient of site a has the `mark`, and when the second has."""
    heard = []
    for patient in (0, 1):
        sites = cohorts(study, ROWS)
        sites["a"].covariates[:2, SMOKER] = 0, 1
        sites["a"].outcome[:2] = 0, 1
        mark(sites, patient)
        heard.append(transcript(study, sites))
    return heard


def level(sites, patient):
    sites["a"].covariates[patient, STAGE] = 2


def gap(sites, patient):
    sites["a"].covariates[patient, STAGE] = np.nan


def event(sites, patient):
    for site in sites.values():
        site.outcome[site.treatment == 1] = 0
    sites["a"].outcome[patient] = 1


@pytest.mark.parametrize(
    ("outcome", "mark", "keys"),
    [
        ("continuous", level, {}),
        ("continuous", gap, {"model": {"transfer": "pooled"}}),
        ("binary", level, {"subgroups": ["stage"]}),
        ("binary", event, {}),
        pytest.param("continuous", level, {"confounding": "latent"}, marks=pytest.mark.slow),
    ],
)
def test_no_lent_sum_or_count_depends_on_who_has_the_mark(outcome, mark, keys):
    found = differing(*twins(plan(outcome, **keys), mark))
    assert {query for query, _ in found} <= SCORES
    plain = [name for _, name in found if name == "baseline" or name.endswith("crude.sums")]
    assert not plain


def test_the_comparison_sees_a_mark_that_is_shared_by_many():
    def smokes(sites, patient):
        sites["a"].covariates[:2, SMOKER] = patient, 1 - patient

    assert ("describe", "products") in differing(*twins(plan(), smokes))


def test_only_a_count_below_a_round_value_follows_an_extreme_covariate():
    study, heard = plan(), []
    for value in (812.25, 934.5):
        sites = cohorts(study, ROWS)
        sites["a"].covariates[0, X0] = value
        heard.append(transcript(study, sites))
    assert {query for query, _ in differing(*heard)} <= {"ranks"}


def test_the_release_s_recovery_of_a_lone_patient_finds_nobody():
    study = plan()
    sites = cohorts(study)
    level(sites, 0)

    def recovered(products):
        count, sums = products[0, 0], products[0, 1:]
        return lone_patients(count, sums / count, products[1:, 1:] - np.outer(sums, sums) / count)

    # It would work on a total over the three sites, if the level were in it.
    x = np.vstack([site.covariates for site in sites.values()])
    table = np.column_stack([np.ones(len(x)), x[:, STAGE] == 2, x[:, X0:]])
    np.testing.assert_allclose(recovered(table.T @ table)[0][1:], x[0, X0:])

    (described,) = values(transcript(study, sites), "describe")
    assert recovered(symmetric(described["products"])) == {}
