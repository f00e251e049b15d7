from itertools import combinations

import numpy as np
from scipy.optimize import minimize

from causalrff.common.models.linear import Quadratic
from causalrff.common.models.selection import Scales, select_terms


def test_the_chosen_terms_are_the_best_of_all_subsets():
    random = np.random.default_rng(0)
    x = random.standard_normal((80, 7))
    x[:, 3] += x[:, 2]
    y = x @ [0.5, -0.5, 1.2, 0, 0, -0.7, 0.05] + random.standard_normal(80)

    def deviance(subset, logs):
        variances = np.append([1.0, 1.0], np.zeros(5))
        variances[list(subset)] = np.exp(logs)
        covariance = np.eye(80) + x * variances @ x.T
        return (
            y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1] + 8 * len(subset)
        )

    subsets = [each for size in (1, 2, 3) for each in combinations(range(2, 7), size)]
    fits = {s: minimize(lambda logs, s=s: deviance(s, logs), np.zeros(len(s))) for s in subsets}
    best = min(fits, key=lambda subset: fits[subset].fun)
    loss = Quadratic(x.T @ x, x.T @ y, y @ y)
    found = select_terms([loss], Scales(np.ones(2)), np.array([0, 1.0, 0, 0, 1]), np.full(5, 8.0))
    assert tuple(2 + np.flatnonzero(found)) == best == (2, 5)
    assert deviance(best, np.log(found[found > 0])) < fits[best].fun + 0.3
