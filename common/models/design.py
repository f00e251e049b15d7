"""A linear model's columns: features, then terms, then the inputs that are a site's own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalrff.common.kernels.features import Features, Standardiser
from causalrff.common.kernels.inputs import MISSING, Inputs
from causalrff.common.kernels.terms import Terms
from causalrff.common.records import Array, Record


@dataclass(frozen=True, eq=False)
class Design(Record):
    """A prediction is f(x) + Σ_a (1[arm = a] − p_a)·g_a(x): a baseline, and each arm's effect."""

    inputs: Inputs
    standardiser: Standardiser
    features: Features
    terms: Terms
    own: Array  # rare inputs: the features see their means, and each part has a column for each
    arm_shares: Array  # (arms,): p
    coupling: Array  # (): c, by which each effect is c·f(x) + g_a(x)

    @property
    def part_count(self) -> int:
        return len(self.features.left_out)

    @property
    def shareable(self) -> int:
        """How many columns come before the site's own."""
        return self.features.size + len(self.terms)

    @cached_property
    def part(self) -> Array:
        """(columns,): the part that each belongs to."""
        own = np.repeat(np.arange(self.part_count), len(self.own))
        return np.concatenate([self.features.part, self.terms.table[:, 0], own])

    @cached_property
    def slot(self) -> Array:
        """(columns,): each one's part, or one more than the last for a coupled one of the baseline.

        Terms are not coupled, since any that modifies an effect is chosen for that too.
        """
        coupled = self.part == 0
        coupled[self.features.size : self.shareable] = False
        return np.where(coupled, self.part_count, self.part)

    @property
    def own_variances(self) -> Array:
        """The prior variance of each own column: that of a shared input's slope."""
        return np.repeat(self.features.slope_variance, len(self.own))

    def values(self, covariates: Array, as_if_known: Array | None = None) -> Array:
        """`Inputs.values` of `covariates`, with no mark of missing ones flagged `as_if_known`."""
        inputs, values = self.inputs, self.inputs.values(covariates)
        if as_if_known is not None:
            values[
                :, np.flatnonzero((inputs.code == MISSING) & (as_if_known[inputs.covariate] > 0))
            ] = 0
        return values

    def smooth_columns(self, values: Array) -> Array:
        """(rows, features) from the `values` of some rows."""
        linear = self.standardiser(values)
        linear[:, np.isin(self.inputs.owner[self.standardiser.columns], self.own)] = 0
        return self.features(linear)

    def other_columns(self, covariates: Array, values: Array) -> Array:
        """(rows, terms and own columns), from some rows' `covariates` and their `values`."""
        own = [values[:, self.own].astype(np.float32)] * self.part_count
        return np.hstack([self.terms.values(self.inputs, covariates, values), *own])

    def columns(self, covariates: Array, as_if_known: Array | None = None) -> Array:
        """(rows, columns) of `covariates`, before any arm. See `values` for `as_if_known`."""
        values = self.values(covariates, as_if_known)
        return np.hstack([self.smooth_columns(values), self.other_columns(covariates, values)])

    def contrasts(self, arm: Array) -> Array:
        """(rows, slots): what each slot's columns are multiplied by, for rows in these `arm`s."""
        return self._arm_contrasts.take(np.asarray(arm, int), axis=0)

    @cached_property
    def _arm_contrasts(self) -> Array:
        """(arms, slots)."""
        effects = (np.eye(len(self.arm_shares)) - self.arm_shares)[:, 1 : self.part_count]
        coupled = 1 + self.coupling * effects.sum(axis=1)
        return np.column_stack([np.ones(len(effects)), effects, coupled]).astype(np.float32)

    def factors(self, arm: Array, columns: slice) -> Array:
        """(rows, some `columns`): what each is multiplied by, for rows in these `arm`s."""
        return np.ascontiguousarray(self.contrasts(arm).T)[self.slot[columns]].T

    def by_arm(self, by_slot: Array) -> Array:
        """(..., arms) predictions, from the (..., slots) sums `by_slot`."""
        return np.asarray(by_slot @ self._arm_contrasts.T)

    def predictions(self, columns: Array, weights: Array) -> Array:
        """(rows, ..., arms), from (rows, columns) `columns` and (..., columns) `weights`."""
        sums = [columns @ (weights * (self.slot == slot)).T for slot in range(self.part_count + 1)]
        return self.by_arm(np.stack(sums, axis=-1).astype(np.float64))
