"""What is left of a total, once every own reply is taken off it, is never a small cell."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.census import FEW_EVENTS, Roster
from causalrff.common.queries.scoring.roles import roles

ARM = st.one_of(st.integers(0, 6), st.integers(5, 80))
SITES = st.lists(st.tuples(ARM, ARM, st.integers(0, 2), st.booleans()), min_size=1, max_size=8)


def roles_of(arms, few_events=0, apart=(), min_cell=5):
    arms = np.array(arms)
    roster = Roster(arms, 0 * arms, few_events + 0 * arms[:, 0], np.full(len(arms), min_cell))
    shared = SimpleNamespace(clearance=SimpleNamespace(few_events=False))
    basis = SimpleNamespace(layout=SimpleNamespace(roster=roster), shared=shared)
    return roles.__wrapped__(basis, apart)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(SITES)
def test_no_total_leaves_a_small_arm_even_to_one_of_its_sites(sites):
    table = np.array(sites)
    arms, few = table[:, :2], table[:, 2]
    apart = np.flatnonzero(table[:, 3] & (arms.min(axis=1) >= 5))
    found = roles_of(arms, few, tuple(apart.tolist()))
    both = found.scored & arms.all(axis=1)
    for total in (found.scored, found.compared, both, found.scored & ~both):
        for left in (arms[total], arms[total & ~found.reporting]):
            assert not is_small([left.sum(axis=0), *(left.sum(axis=0) - left)], 5).any()
    assert not is_small(arms[found.reporting], 5).any()

    whole = found.compared & ~found.guarded
    assert not (whole & (few == FEW_EVENTS)).any()
    if (found.compared & (few == FEW_EVENTS)).any() and (whole & (few == 0)).any():
        assert np.sum(found.compared & found.guarded & (few == 0)) >= 2


def test_a_small_site_is_hidden_by_the_two_next_smallest():
    found = roles_of([[90, 90], [2, 9], [30, 30], [40, 40], [50, 50]])
    assert found.scored.all() and found.reporting.tolist() == [True, False, False, False, True]


def test_small_sites_hide_one_another():
    assert roles_of([[90, 90], *[[3, 4]] * 3]).reporting.tolist() == [True, False, False, False]


def test_without_a_policy_every_site_reports():
    found = roles_of([[90, 90], [1, 2]], min_cell=0)
    assert found.reporting.all() and not found.guarded.any()
