"""EconML's estimators on the pooled rows, which no federation could give them."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from econml.dml import CausalForestDML, NonParamDML
from econml.metalearners import XLearner
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, RidgeCV

from benchmarks.worlds import World
from causalrff.common.records import Array


def _ridge() -> RidgeCV:
    return RidgeCV(np.logspace(-2, 4, 25))


def _forest() -> RandomForestRegressor:
    return RandomForestRegressor(200, min_samples_leaf=3, random_state=0)


def _forest_classifier() -> RandomForestClassifier:
    return RandomForestClassifier(200, min_samples_leaf=5, random_state=0)


_CROSS_FIT: dict[str, Any] = {"discrete_treatment": True, "cv": 5, "random_state": 0}

PEERS: dict[str, Callable[[], Any]] = {
    "X-learner on ridge": lambda: XLearner(models=_ridge(), propensity_model=LogisticRegression()),
    "X-learner on forests": lambda: XLearner(
        models=_forest(), propensity_model=_forest_classifier()
    ),
    "R-learner": lambda: NonParamDML(
        model_y=_ridge(), model_t=LogisticRegression(C=0.1), model_final=_forest(), **_CROSS_FIT
    ),
    "causal forest": lambda: CausalForestDML(
        model_y=_ridge(), model_t=LogisticRegression(C=0.1), n_estimators=400, **_CROSS_FIT
    ),
}


def boosted_causal_forest() -> CausalForestDML:
    """EconML's defaults, on every core, with the fastest good nuisance models for large data."""
    return CausalForestDML(
        model_y=HistGradientBoostingRegressor(random_state=0),
        model_t=HistGradientBoostingClassifier(random_state=0),
        discrete_treatment=True,
        random_state=0,
    )


def pooled_rows(world: World) -> tuple[Array, Array, Array, Array]:
    """The `world`'s outcomes, treatments, covariates and test covariates, as a peer takes them.

    Covariates gain an indicator for each site but the first, and for each level of a category.
    """
    indicators = np.eye(len(world.sites))[:, 1:]

    def encoded(covariates: Array, site: int) -> Array:
        columns = [
            np.eye(len(kind["levels"]))[values.astype(int)] if "levels" in kind else values
            for kind, values in zip(world.covariates, covariates.T, strict=True)
        ]
        return np.column_stack([*columns, np.tile(indicators[site], (len(covariates), 1))])

    covariates = np.vstack([encoded(s.covariates, at) for at, s in enumerate(world.sites)])
    outcome = np.concatenate([site.outcome for site in world.sites])
    treatment = np.concatenate([site.treatment for site in world.sites]).astype(int)
    return outcome, treatment, covariates, encoded(world.test.covariates, 0)


def pooled_effects(peer: Any, world: World) -> Array:
    """The effects of the `world`'s test patients, once the `peer` is fitted to its pooled rows."""
    outcome, treatment, covariates, test = pooled_rows(world)
    with warnings.catch_warnings(action="ignore"):
        peer.fit(outcome, treatment, X=covariates)
        return np.ravel(peer.effect(test))
