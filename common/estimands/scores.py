"""Each row's doubly robust scores. Every average effect is a ratio of their sums."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from causalrff.common.records import Array
from causalrff.common.study.plan import Study

CLIP = 0.02


class Score(IntEnum):
    """The columns of a row's scores. Those not named plain come from the loose folds."""

    ONE = 0
    TREATED = 1
    CONTROL_OUTCOME = 2  # (1 − w)·y
    TREATED_OUTCOME = 3  # w·y
    IF_CONTROL = 4  # m0 + (1 − w)(y − m0)/(1 − e)
    IF_TREATED = 5  # m1 + w(y − m1)/e
    TREATED_IF_CONTROL = 6  # w·m0 + (1 − w)(y − m0)·e/(1 − e)
    PLAIN_IF_CONTROL = 7
    PLAIN_IF_TREATED = 8
    PLAIN_TREATED_IF_CONTROL = 9
    MODEL_EFFECT = 10  # τ(x), from the full fit
    COVARIATION = 11  # held-out τ times the effect's score, each less its fold's mean
    VARIATION = 12  # that τ, squared
    # The variance that a row's weight would add on average, less what its own arm made it add.
    UNSEEN_IF_CONTROL = 13
    UNSEEN_IF_TREATED = 14
    UNSEEN_TREATED_IF_CONTROL = 15


@dataclass(frozen=True)
class Propensity:
    """Each row's chance of treatment, and the bounds within which it is used as a weight."""

    chance: Array
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def estimated(cls, chance: Array, treated_share: float) -> "Propensity":
        # Where an arm is rare, a fixed bound would clip everybody and understate the error.
        return cls(chance, min(CLIP, treated_share / 5), 1 - min(CLIP, (1 - treated_share) / 5))

    def bounded(self, estimand: str) -> Array:
        """The effect on the treated never divides by the chance, so a low one does no harm."""
        return np.asarray(np.clip(self.chance, self.low if estimand == "ate" else 0, self.high))

    def weights(self, treatment: Array, estimand: str) -> Array:
        """What makes each arm resemble everybody ("ate"), or the treated ("att")."""
        chance = self.bounded(estimand)
        if estimand == "att":
            return np.where(treatment == 1, 1, chance / (1 - chance))
        return np.asarray(1 / np.where(treatment == 1, chance, 1 - chance))


@dataclass(frozen=True)
class Expected:
    """(2, rows) mean outcomes under control and treatment. The folds' never saw their row."""

    full: Array
    plain: Array
    loose: Array


def outcome_origin(study: Study, mean: Array) -> float:
    """What outcomes are measured from, so that summed squares keep their precision."""
    return 0.0 if study.outcome.type == "binary" else float(mean)


def row_scores(
    treatment: Array,
    outcome: Array,
    fold: Array,
    expected: Expected,
    propensity: Propensity,
    binary: bool,
) -> Array:
    """(rows, scores), in the order of `Score`."""
    arms = np.array([1 - treatment, treatment])
    to_everybody = arms * propensity.weights(treatment, "ate")
    to_treated = arms[0] * propensity.weights(treatment, "att")

    def doubly_robust(means: Array) -> list[Array]:
        errors = outcome - means
        return [*(means + to_everybody * errors), treatment * means[0] + to_treated * errors[0]]

    plain, loose = doubly_robust(expected.plain), doubly_robust(expected.loose)
    # A fold's model errs against that fold's own mean, which would bias the slope downwards.
    predicted = _less_fold_means(expected.plain[1] - expected.plain[0], fold)
    # The plain folds' scores share those predictions' bias, and would seem to confirm them.
    seen = _less_fold_means(loose[1] - loose[0], fold)
    if binary:
        noise = expected.plain * (1 - expected.plain)
    else:
        noise = np.full(arms.shape, np.sum(arms * (outcome - expected.loose) ** 2) / len(outcome))
    return np.column_stack(
        [
            np.ones(len(outcome)),
            treatment,
            *(arms * outcome),
            *loose,
            *plain,
            expected.full[1] - expected.full[0],
            predicted * seen,
            predicted**2,
            *_unseen_variance(treatment, noise, propensity),
        ]
    )


def _unseen_variance(treatment: Array, noise: Array, propensity: Propensity) -> list[Array]:
    """A sample that happens to lack the rare rows with large weights looks steadier than it is."""
    chance, on_treated = propensity.bounded("ate"), propensity.bounded("att")
    return [
        noise[0] * (treatment - chance) / (1 - chance) ** 2,
        noise[1] * (chance - treatment) / chance**2,
        noise[0] * (treatment - on_treated) * (on_treated / (1 - on_treated)) ** 2,
    ]


def _less_fold_means(values: Array, fold: Array) -> Array:
    means = np.bincount(fold, values) / np.maximum(np.bincount(fold), 1)
    return np.asarray(values - means[fold])
