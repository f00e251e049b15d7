from itertools import combinations

import numpy as np

from causalrff.common.privacy.attrition import BY_ARM, NOTHING, TOTAL, allowed_detail

MIN_CELL = 5


def small_sums_that_follow(table, detail):
    """The slow way: try each set of small cells against the span of all that is given."""
    reason, step, arm = np.nonzero(table)
    counts = table[reason, step, arm]
    given = [reason == r for r in range(len(table)) if table[r].sum() >= MIN_CELL]
    given += [step == s for s in np.flatnonzero(detail >= TOTAL)]
    given += [(step == s) & (arm == a) for s in np.flatnonzero(detail == BY_ARM) for a in (0, 1)]
    given = np.array([np.zeros(len(counts)), *given])
    beyond = np.eye(len(counts)) - np.linalg.pinv(given) @ given
    sets = (s for size in range(1, MIN_CELL) for s in combinations(range(len(counts)), size))
    small = [list(s) for s in sets if counts[list(s)].sum() < MIN_CELL]
    return [s for s in small if np.abs(beyond[s].sum(axis=0)).max() < 1e-9]


def test_no_small_count_follows_from_the_two_orders():
    random, exposed, given = np.random.default_rng(0), 0, 0
    for _ in range(150):
        table = random.choice([0, 0, 0, 0, 1, 2, 4, 9, 30], (3, 3, 2))
        detail = allowed_detail(table, MIN_CELL)
        assert not small_sums_that_follow(table, detail)
        exposed += bool(small_sums_that_follow(table, np.full(3, BY_ARM)))
        given += np.sum(detail > NOTHING)
    assert exposed > 75 and given > 150  # so the rule has work to do, and does not withhold all


def test_only_what_exposes_a_small_count_is_withheld():
    table = np.zeros((3, 3, 2), int)
    table[0, 0], table[1, 1], table[2, 2] = (20, 30), (2, 40), (1, 2)
    assert allowed_detail(table, MIN_CELL).tolist() == [BY_ARM, TOTAL, NOTHING]
    table[2, 2] = 3, 4
    assert allowed_detail(table, MIN_CELL).tolist() == [BY_ARM, TOTAL, TOTAL]
    assert allowed_detail(table, 0).tolist() == [BY_ARM] * 3


def test_the_few_who_fail_two_criteria_are_hidden_though_every_count_is_large():
    table = np.zeros((2, 2, 2), int)
    table[0, 1], table[1, 0], table[0, 0] = (20, 20), (30, 30), (1, 1)
    assert allowed_detail(table, MIN_CELL).tolist() == [NOTHING, NOTHING]
