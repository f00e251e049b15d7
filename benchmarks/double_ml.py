"""DoubleML's doubly robust estimate with LightGBM, on the pooled rows."""

import warnings
from typing import Any

import numpy as np
from doubleml import DoubleMLData, DoubleMLIRM
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.model_selection import StratifiedKFold

from benchmarks.peers import pooled_rows
from benchmarks.worlds import World
from causalrff.common.records import Array

# On two development seeds each of Rules and ACIC, these gave the peer a lower √PEHE than LightGBM's
# defaults did in all four, and a lower mean error.
_SMALL_TREES: dict[str, Any] = {"num_leaves": 8, "learning_rate": 0.05, "n_estimators": 200}


def double_ml(world: World, cores: int = 1) -> tuple[float, Array]:
    """DoubleML's average effect in the `world`, with LightGBM on so many `cores` and five folds.

    Also the test patients' effects, from the arms' outcome models averaged over the folds.
    """
    outcome, treatment, covariates, test = pooled_rows(world)
    settings = _SMALL_TREES | {"n_jobs": cores, "random_state": 0, "verbose": -1}
    data = DoubleMLData.from_arrays(covariates, outcome, treatment)
    learners = LGBMRegressor(**settings), LGBMClassifier(**settings)
    peer = DoubleMLIRM(data, *learners, draw_sample_splitting=False)
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(covariates, treatment)
    with warnings.catch_warnings(action="ignore"):
        peer.set_sample_splitting(list(folds)).fit(store_models=True)
        control, treated = (
            np.mean([fold.predict(test) for fold in peer.models[arm]["d"][0]], axis=0)
            for arm in ("ml_g0", "ml_g1")
        )
    return float(peer.coef[0]), treated - control
