"""A count below min_cell is in no table, and cannot be worked out from the rest of its table."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linprog

from causalrff.server.pipeline.infer.withholding import withhold
from tests.server.pipeline.studies import SMOKER, STAGE, WEIGHT, plan, run, saved, site, sites

COUNTS = st.one_of(st.integers(0, 6), st.integers(0, 60))
TABLES = arrays(
    int, st.tuples(st.integers(1, 5), st.integers(1, 3)), elements=COUNTS, fill=st.nothing()
)


def figures(table, shown):
    """Each cell and margin: which cells it sums, and what is shown for it."""
    rows, columns = np.indices(table.shape)
    for (row, column), _ in np.ndenumerate(table):
        yield (rows == row) & (columns == column), shown.cells[row][column]
    yield from ((rows == at, total) for at, total in enumerate(shown.row_totals))
    yield from ((columns == at, total) for at, total in enumerate(shown.column_totals))
    yield rows >= 0, shown.total


@settings(max_examples=150, derandomize=True, deadline=None)
@given(TABLES, st.sampled_from([2, 3, 5, 11]))
def test_no_small_count_is_shown_or_implied(table, min_cell):
    every = list(figures(table, withhold(table, min_cell)))
    known = [(cells.ravel(), value) for cells, value in every if value is not None]
    sums, values = zip(*known, (np.zeros(table.size), 0), strict=True)
    for cells, value in every:
        count = table[cells].sum()
        assert value in (None, count)
        if 0 < count < min_cell:
            least, most = (
                sign * linprog(sign * cells.ravel(), A_eq=sums, b_eq=values, bounds=(0, 999)).fun
                for sign in (1, -1)
            )
            assert most - least >= 1


def test_a_table_without_small_counts_is_shown_whole():
    shown = withhold([[5, 0], [9, 30]], 5)
    assert (shown.cells, shown.row_totals, shown.total) == ([[5, 0], [9, 30]], [5, 39], 44)


def test_only_the_next_smallest_row_goes_with_a_small_one():
    shown = withhold([[90, 80], [3, 20], [12, 11]], 5)
    assert shown.cells == [[90, 80], [None, None], [None, None]]
    assert shown.row_totals == [170, 23, 23]


def test_two_ones_are_not_left_to_be_read_from_their_sum():
    assert withhold([[1], [1], [40], [50]], 2).row_totals == [None, None, None, 50]


@pytest.fixture(scope="module")
def cohorts():
    cohorts = sites(3, binary=True)
    for cohort in cohorts.values():
        cohort.covariates[:, STAGE] = cohort.covariates[:, STAGE].clip(max=1)
    cohorts["a"].covariates[:3, STAGE] = 2
    cohorts["b"].covariates[:2, WEIGHT] = np.nan
    cohorts["c"].covariates[:4, SMOKER] = np.nan
    cohorts["a"] = replace(cohorts["a"], excluded=(3, 40))
    cohorts["b"] = replace(cohorts["b"], excluded=(20, 0))
    cohorts["d"] = replace(site(7, 3, binary=True), treatment=np.array([0.0, 1, 1]))
    return cohorts


def counts(tree, inside=False):
    """Every number under a key that holds counts of patients."""
    keys = {"rows", "treated", "control", "excluded", "count", "events", "sites"}
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from counts(branch, inside or key in keys)
    elif isinstance(tree, list):
        for branch in tree:
            yield from counts(branch, inside)
    elif inside and isinstance(tree, int):
        yield tree


def test_the_results_hold_no_small_count(cohorts, tmp_path):
    study = plan(True, subgroups=["stage", "smoker"])
    open_, guarded = (saved(run(study, cohorts, least), tmp_path) for least in (0, 5))
    for results in (open_, guarded):
        del results["between_sites"]["sites"]
    assert {1, 2, 3, 4} <= set(counts(open_))
    assert not {1, 2, 3, 4} & set(counts(guarded))
    assert guarded["effects"] == open_["effects"]

    # Each small count has a companion, or the total would give it away.
    assert [name for name, each in guarded["sites"].items() if each["rows"] is None] == ["a", "d"]
    stages = [line for line in guarded["baseline"] if line["covariate"] == "stage"]
    assert sum(line["treated"]["count"] is None for line in stages) == 2
    assert guarded["exclusions"][0]["sites"] == {"a": None, "b": None, "c": 0, "d": 0}
    assert all(each["estimate"] is None for each in guarded["site_effects"]["d"].values())
    assert guarded["between_sites"]["leaving_out"]["d"]["estimate"] is None
    assert guarded["overlap"]["sites"]["d"]["treated"]["effective_rows"] is None
    assert "count below 5" in (tmp_path / "report.html").read_text()


def test_a_risk_is_withheld_when_it_would_give_away_a_few_events(tmp_path):
    cohorts = sites(binary=True)
    for cohort in cohorts.values():
        cohort.outcome[cohort.treatment == 1] = 0
        cohort.outcome[cohort.treatment.argmax()] = 1
    results = saved(run(plan(True), cohorts, 5), tmp_path)
    for arm in results["arms"].values():
        assert arm["events"] is arm["crude"]["estimate"] is arm["doubly_robust"]["estimate"] is None
    assert results["effects"]["crude"]["estimate"] is None
    assert results["effects"]["doubly_robust"]["ci_high"] < 0


def test_a_limit_above_every_count_still_gives_a_report(cohorts, tmp_path):
    results = saved(run(plan(True, subgroups=["stage"]), cohorts, 10_000), tmp_path)
    assert set(counts(results)) <= {0}
    assert results["warnings"][0]["code"] == "no_interval"


def lone(seed, arm):
    return replace(site(seed, 60), treatment=np.full(60, arm))


def with_three_at_the_last_stage():
    cohorts = sites()
    for cohort in cohorts.values():
        cohort.covariates[:, STAGE] = cohort.covariates[:, STAGE].clip(max=1)
    cohorts["a"].covariates[:3, STAGE] = 2
    return cohorts


def test_a_total_without_one_armed_sites_does_not_give_a_small_site_away():
    tiny = replace(site(8, 3), treatment=np.array([0.0, 1, 1]))
    cohorts = sites() | {"lone": lone(7, 1.0), "tiny": tiny}
    results = run(plan(subgroups=["smoker"]), cohorts, 5).results
    assert [name for name, each in results.sites.items() if each.rows is None] == ["lone", "tiny"]
    assert results.effects["doubly_robust"].rows is None
    assert {group.effects["doubly_robust"].rows for group in results.subgroups} == {None}


def test_a_subgroups_few_patients_at_sites_with_both_arms_are_not_left_to_subtraction():
    cohorts = with_three_at_the_last_stage() | {"none": lone(7, 0.0), "all": lone(8, 1.0)}
    results = run(plan(subgroups=["smoker", "stage"]), cohorts, 5).results
    assert results.effects["doubly_robust"].rows == 600
    hidden = [g.covariate for g in results.subgroups if g.effects["doubly_robust"].rows is None]
    assert hidden == ["stage"] * 3


def test_the_sites_gaps_do_not_add_up_to_a_withheld_total():
    cohorts = with_three_at_the_last_stage()
    for name in "ab":
        cohorts[name].covariates[10:20, STAGE] = np.nan
    (gaps,) = run(plan(), cohorts, 5).results.missing
    assert (gaps.rows, gaps.sites) == (None, {"a": None, "b": None, "c": 0})
