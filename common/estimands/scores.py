"""Estimands. Each gives every row a weight ψ_a and a value ψ_b in each arm.

An arm's mean θ solves Σ(ψ_b − θ·ψ_a) = 0. To add an estimand, subclass `Estimand` and put it in
`ESTIMANDS`. It then has its intervals, ratios, subgroups and rows for each site.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalrff.common.records import Array
from causalrff.common.study.plan import Study

CLIP = 0.02  # the least probability that is divided by, so that no row counts for more than 50


@dataclass(frozen=True)
class Nuisances:
    """Some patients, and what models that never saw them say of each."""

    covariates: Array  # (rows, covariates)
    arm: Array  # (rows,)
    outcome: Array  # (rows,), NaN where it is missing
    expected: Array  # (rows, arms): the mean outcome in each arm
    propensity: Array  # (rows, arms): the probability of each arm
    recorded: Array  # (rows, arms): the probability of having an outcome, in each arm
    largest_weight: Array  # (arms,)
    offset: Array | float = 0.0  # (rows, 1): what a site's own codes add to `expected`, in scores

    @cached_property
    def in_arm(self) -> Array:
        """(rows, arms)"""
        return np.asarray(np.equal.outer(self.arm, np.arange(self.expected.shape[1])))

    @cached_property
    def seen(self) -> Array:
        """(rows, arms): the arm in which each row's outcome was seen, if it was."""
        return np.asarray(self.in_arm & ~np.isnan(self.outcome)[:, None])


@dataclass(frozen=True)
class ModelErrors:
    """How far the models may be off for each row, in its own arm: (rows,) posterior SDs.

    Of a probability's error, only the part that is aligned with the outcome model's is given.
    """

    expected: Array
    propensity: Array  # of its logit
    recorded: Array  # of its logit


def largest_weights(shares: Array) -> Array:
    """(arms,): the bound on inverse probabilities, where the arms have these `shares` of the rows.

    Where an arm is rare, a fixed bound would clip everybody and understate the error.
    """
    return np.asarray(1 / np.minimum(CLIP, np.where(shares > 0, shares, 1) / 5))


@dataclass(frozen=True)
class RowScores:
    """Each is (rows, arms)."""

    weight: Array
    value: Array

    @property
    def columns(self) -> Array:
        """(rows, 2·arms): the weights, and then the values."""
        return np.hstack([self.weight, self.value])


class Estimand(ABC):
    """Each arm's mean outcome in one population, by augmented inverse-probability weighting."""

    @abstractmethod
    def tilt(self, patients: Nuisances) -> Array:
        """(rows,): how much those with the covariates of these `patients` count, from 0 to 1."""

    def weight(self, patients: Nuisances) -> Array:
        """(rows,): ψ_a for these `patients`.

        A tilt h that depends on the propensity e must add Σ ∂h/∂e·(1[arm] − e) over the arms, which
        carries the error of estimating e into the variance.
        """
        return self.tilt(patients)

    def inverse_weights(self, patients: Nuisances, probability: Array) -> tuple[Array, Array]:
        """(rows, arms): the `patients`' tilt over a `probability`, bounded; and where it was."""
        weights = self.tilt(patients)[:, None] / np.maximum(probability, 1e-12)
        return np.minimum(weights, patients.largest_weight), weights > patients.largest_weight

    def scores(self, patients: Nuisances) -> RowScores:
        """Those of the `patients`."""
        weight, expected = self.weight(patients)[:, None], patients.expected + patients.offset
        inverse, _ = self.inverse_weights(patients, patients.propensity * patients.recorded)
        residuals = np.where(patients.seen, patients.outcome[:, None] - expected, 0)
        return RowScores(
            np.broadcast_to(weight, expected.shape), weight * expected + inverse * residuals
        )

    def bias_bounds(self, patients: Nuisances, errors: ModelErrors) -> Array:
        """(rows, arms): the bias that the `patients`' values may have, given the models' `errors`.

        A doubly robust score is off by the outcome model's error times the relative error of its
        weight. Confounding aligns the two, so they do not average out, and small studies show it.
        """
        step = (
            1e-4
            * errors.propensity[:, None]
            * (
                patients.in_arm
                - patients.propensity[np.arange(len(patients.arm)), patients.arm, None]
            )
        )
        moved = replace(patients, propensity=patients.propensity * (1 + step))
        before, after = (
            np.log(self.tilt(each)[:, None] + 1e-300) - np.log(each.propensity + 1e-300)
            for each in (patients, moved)
        )
        relative = np.hypot(
            (after - before) / 1e-4, (1 - patients.recorded) * errors.recorded[:, None]
        )
        inverse, _ = self.inverse_weights(patients, patients.propensity * patients.recorded)
        return np.asarray(patients.seen * inverse * relative * errors.expected[:, None])


class Everybody(Estimand):
    """E[Y(arm)]."""

    def tilt(self, patients: Nuisances) -> Array:
        return np.ones(len(patients.arm))


@dataclass(frozen=True)
class ThoseInArm(Estimand):
    """E[Y(arm) | W = `among`]."""

    among: int

    def tilt(self, patients: Nuisances) -> Array:
        return patients.propensity[:, self.among]

    def weight(self, patients: Nuisances) -> Array:
        return np.asarray(patients.arm == self.among, float)


class ThoseInEquipoise(Estimand):
    """E[h·Y(arm)] / E[h] for h = 1 / Σ(1/e), by overlap weights (Li and Li, 2019).

    With two arms h is e·(1 − e). No weight h/e is over 1.
    """

    def tilt(self, patients: Nuisances) -> Array:
        return np.asarray(patients.propensity[:, 0] * self._overlap_weights(patients)[:, 0])

    def weight(self, patients: Nuisances) -> Array:
        # Since ∂h/∂e = (h/e)², and those times e add up to h.
        return np.asarray(self._overlap_weights(patients)[patients.in_arm] ** 2)

    @staticmethod
    def _overlap_weights(patients: Nuisances) -> Array:
        """(rows, arms): h/e, as the product of the other arms' probabilities over such products."""
        own = np.eye(patients.propensity.shape[1], dtype=bool)
        products = np.where(own, 1, patients.propensity[:, None]).prod(axis=2)
        return np.asarray(products / np.maximum(products.sum(axis=1, keepdims=True), 1e-300))


EVERYBODY = Everybody()

ESTIMANDS: dict[str, Estimand] = {
    "ate": EVERYBODY,
    "att": ThoseInArm(1),
    "atc": ThoseInArm(0),
    "ato": ThoseInEquipoise(),
}


def scored_estimands(study: Study) -> dict[str, Estimand]:
    """Those that a `study` scores: "ate", and then the plan's own or else "att".

    With more than two arms, "atc" takes the place of "att".
    There is no third, because "ate" less both "att" and "atc" is a sum over the few patients whose
    weights were bounded. A private study spends its budget on the plan's own.
    """
    usual = "atc" if study.has_several_arms else "att"
    second = usual if study.estimand == "ate" else study.estimand
    return {
        name: ESTIMANDS[name] for name in ([study.estimand] if study.privacy else ["ate", second])
    }


def primary_place(study: Study) -> int:
    """Where the `study`'s own estimand is among its `scored_estimands`."""
    return list(scored_estimands(study)).index(study.estimand)


def crude_scores(patients: Nuisances) -> RowScores:
    """Scores for the mean outcome that was seen in each arm of the `patients`."""
    seen = patients.seen
    return RowScores(seen.astype(float), np.where(seen, patients.outcome[:, None], 0))
