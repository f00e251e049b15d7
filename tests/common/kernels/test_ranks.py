"""Knots and normal scores, from counts alone, against the sorted rows."""

import numpy as np
import pytest
from scipy.special import ndtri
from scipy.stats import rankdata

from causalrff.common.kernels.quantiles import RunningCounts, first_edges
from causalrff.common.kernels.ranks import rank_scale

ROWS = 3000
Z = np.random.default_rng(0).standard_normal(ROWS)
COLUMNS = {
    "normal": Z,
    "tiny": 1e-9 * Z,
    "a timestamp": 1.7e9 + 1000 * Z,
    "skewed": np.exp(2.5 * Z),
    "negative and skewed": -np.exp(2 * Z),
    "whole years": np.rint(60 + 12 * Z),
    "mostly zero": np.where(Z > 1.3, 100 * np.exp(2 * Z), 0),
    "two odd values": np.where(Z > 0.5, 1.5275252, -0.6546537),
}


def counted(column):
    ordered, edges = np.sort(column), first_edges()
    counts = RunningCounts(np.zeros(0), np.zeros(0, int), 0, 5)
    for _ in range(9):
        counts = counts.with_counts(edges, np.searchsorted(ordered, edges), len(column))
        edges = counts.finer_edges()
    return counts


def scale_of(column, declared=(0, 0)):
    knots = counted(column).knots()
    return rank_scale(knots, np.searchsorted(np.sort(column), knots), len(column), declared)


@pytest.mark.parametrize("name", COLUMNS)
def test_scores_follow_the_ranks_and_no_bin_is_small(name):
    column, scale = COLUMNS[name], scale_of(COLUMNS[name])
    exact = ndtri((rankdata(column) - 0.5) / ROWS)
    assert np.corrcoef(scale.score(column), exact)[0, 1] > 0.985
    assert scale.score(column).std() == pytest.approx(1, abs=0.12)
    between = np.bincount(np.searchsorted(scale.knots, column, "right"))
    assert between[between > 0].min() >= 5
    assert not scale.is_stray(column).any()


@pytest.mark.parametrize("name", ["normal", "skewed", "a timestamp"])
def test_no_knot_is_a_patient_s_value(name):
    knots = scale_of(COLUMNS[name]).knots
    assert 40 <= len(knots) <= 128 and not np.isin(knots, COLUMNS[name]).any()


def test_round_cut_offs_are_knots():
    assert {-1, 0, 0.5, 1} <= set(scale_of(Z).knots)
    assert {50, 65, 75} <= set(scale_of(COLUMNS["whole years"]).knots)


@pytest.mark.parametrize("count", [1, 15, 300])
def test_a_code_is_stray_unless_the_plan_bounds_the_column(count):
    column = np.append(60 + 12 * Z, np.full(count, 999.0))
    scale = scale_of(column)
    np.testing.assert_array_equal(scale.is_stray(column), column == 999)
    assert scale.sd == pytest.approx(12, rel=0.1)
    assert not scale_of(column, declared=(1, 1)).is_stray(column).any()


def test_a_score_stays_at_the_edge_beyond_the_data():
    scale = scale_of(Z)
    assert scale.score(np.array(50.0)) == scale.score(np.array(5e9)) < 4.5


def test_a_constant_is_known_for_one():
    assert counted(np.full(200, 70.1)).is_constant and not counted(Z).is_constant
    assert not scale_of(np.full(200, 70.1)).varies
