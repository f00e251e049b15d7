"""Values for the target's patients who lack a covariate, from its own like patients who have it.

The model's typical value is the study's. Left in their gaps, it would pull the target's patients
towards the study's, which is the very difference that is asked about.
"""

import numpy as np

from causalrff.common.privacy.cells import pulled_in
from causalrff.common.records import Array

_RIDGE = 0.05  # of a column's variance


def filled(
    covariates: Array, values: Array, owners: Array, min_cell: int, random: np.random.Generator
) -> Array:
    """The `covariates` with their gaps filled by predictive mean matching.

    Args:
        covariates: (rows, covariates), NaN where they are missing.
        values: (rows, columns): the same, as a model's inputs.
        owners: (columns,): each one's covariate.
        min_cell: A gap is filled by one of so many nearest patients. A covariate that under twice
            as many have keeps its gaps.
        random: Chooses among them.
    """
    gaps, found = np.isnan(covariates), covariates.copy()
    if not gaps.any():
        return found
    known = ~gaps[:, owners]
    centred = known * (values - np.sum(values * known, axis=0) / np.maximum(known.sum(axis=0), 1))
    centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-9)
    precision = np.linalg.inv(centred.T @ centred + _RIDGE * np.eye(len(owners)))
    for covariate in np.intersect1d(owners, np.flatnonzero(gaps.any(axis=0))):
        own, donors = owners == covariate, np.flatnonzero(~gaps[:, covariate])
        if len(donors) < 2 * min_cell:
            continue
        # Copies of a rare value would get it past the pulling in of what is sent.
        given = values[donors][:, own].T
        donors = donors[np.all([each == pulled_in(each, min_cell) for each in given], axis=0)]
        if len(donors) < min_cell:
            continue
        # Of a covariate's columns, the one that the other covariates predict best.
        slopes = np.linalg.solve(precision[np.ix_(own, own)], precision[np.ix_(own, ~own)])
        predicted = centred[:, ~own] @ slopes.T
        likeness = predicted[:, predicted.std(axis=0).argmax()]
        rank = np.argsort(np.lexsort((random.random(len(likeness)), likeness.round(9))))
        donors, lacking = donors[np.argsort(rank[donors])], gaps[:, covariate]
        first = np.searchsorted(rank[donors], rank[lacking]) - min_cell // 2
        first = first.clip(0, len(donors) - min_cell)
        chosen = donors[first + random.integers(min_cell, size=len(first))]
        found[lacking, covariate] = covariates[chosen, covariate]
    return found
