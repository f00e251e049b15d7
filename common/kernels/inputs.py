"""From a cohort's covariates to the inputs of the models: normal scores and indicators."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalrff.common.kernels.ranks import RankScale
from causalrff.common.records import Array, Record
from causalrff.common.study.plan import Study

# An input's code is one of these, or the index of the level that it indicates.
VALUE, MISSING = -1, -2

_TWO_VALUED_KNOTS = 4  # each of two ties has a knot at either side


def level_counts(study: Study) -> Array:
    """(covariates,): how many levels each covariate of the `study` has; 0 if it is continuous."""
    return np.array([len(covariate.level_names) for covariate in study.covariates.values()])


def possible_inputs(levels: Array) -> tuple[Array, Array]:
    """The covariate and code of every input: its value or each of its `levels`, then missing."""
    codes = [[*(range(count) if count else [VALUE]), MISSING] for count in levels]
    return np.repeat(np.arange(len(levels)), list(map(len, codes))), np.concatenate(codes)


@dataclass(frozen=True, eq=False)
class Inputs(Record):
    """Some of the `possible_inputs`."""

    covariate: Array  # (inputs,)
    code: Array  # (inputs,)
    ranked: Array  # the continuous covariates
    scales: tuple[RankScale, ...]  # one for each of them

    @property
    def size(self) -> int:
        return len(self.code)

    @cached_property
    def continuous(self) -> Array:
        """Which inputs are a continuous covariate's normal score."""
        return np.flatnonzero(self.code == VALUE)

    @cached_property
    def owner(self) -> Array:
        """For each column of `values`, the input that it comes from."""
        return np.concatenate([np.arange(self.size), self.continuous])

    @cached_property
    def is_indicator(self) -> Array:
        """(inputs,): those with two values, whatever type the plan gives them."""
        found = self.code != VALUE
        for at in self.continuous:
            found[at] = len(self.scale_of(at).knots) <= _TWO_VALUED_KNOTS
        return np.asarray(found)

    @cached_property
    def _scale_places(self) -> list[int]:
        return list(np.searchsorted(self.ranked, self.covariate).tolist())

    def subset(self, chosen: Array) -> "Inputs":
        """Only the `chosen` inputs."""
        return Inputs(self.covariate[chosen], self.code[chosen], self.ranked, self.scales)

    def with_cuts(self, cuts: Array) -> "Inputs":
        """With some knots moved. Each row of `cuts` is an input, a knot's index and its value."""
        scales = list(self.scales)
        for at, knot, value in cuts:
            place = self._scale_places[int(at)]
            knots = scales[place].knots.copy()
            knots[int(knot)] = value
            scales[place] = replace(scales[place], knots=knots)
        return replace(self, scales=tuple(scales))

    def scale_of(self, at: int) -> RankScale:
        """The scale of the continuous input `at` this index."""
        return self.scales[self._scale_places[at]]

    def knots_of(self, at: int) -> Array:
        """Where a term may step on the input `at` this index."""
        return self.scale_of(at).knots if self.code[at] == VALUE else np.array([0.5])

    def without_strays(self, covariates: Array) -> Array:
        """`covariates` as models learn from them: a stray value says no more than a missing one."""
        cleaned = np.array(covariates, order="F")
        for at, scale in zip(self.ranked, self.scales, strict=True):
            cleaned[scale.is_stray(cleaned[:, at]), at] = np.nan
        return np.asarray(cleaned)

    def indicators(self, covariates: Array) -> Array:
        """(rows, inputs): which of `covariates` have each level, lack a value, or have one."""
        columns = covariates[:, self.covariate]
        missing = np.isnan(columns)
        has = np.where(self.code >= 0, columns == self.code, missing == (self.code == MISSING))
        return np.asarray(has)

    def cells(self, covariates: Array, values: Array) -> Array:
        """(rows, inputs): whom each input picks out, of `covariates` with these `values`.

        A continuous input picks out those who are not at its median, and they may be few.
        """
        found = self.indicators(covariates)
        for at in self.continuous:
            scale = self.scale_of(at)
            found[:, at] &= (
                np.abs(values[:, at] - scale.score(scale.median)) > 0.01
            )  # a tie's own bin is far narrower than this
        return np.asarray(found)

    def values(self, covariates: Array) -> Array:
        """(rows, columns) of `covariates`: the inputs, and then each continuous one's raw value.

        Both forms of a continuous covariate are standardised, and are 0 where it is missing.
        """
        found = np.empty((len(covariates), len(self.owner)), order="F")
        found[:, : self.size] = self.indicators(covariates)
        for raw, at in enumerate(self.continuous, self.size):
            scale, column = self.scale_of(at), covariates[:, self.covariate[at]]
            found[:, at], found[:, raw] = scale.score(column), scale.standardised(column)
        found[np.isnan(found)] = 0
        return found

    def bins(self, covariates: Array, values: Array) -> Array:
        """(rows, inputs): where among the knots some `covariates` with these `values` lie.

        Bin 0 is for a missing value, and bin k + 1 for those from knot k − 1 up to knot k.
        """
        found = (1 + values[:, : self.size]).astype(np.int16, order="F")
        for at in self.continuous:
            column = covariates[:, self.covariate[at]]
            found[:, at] = (1 + self.knots_of(at).searchsorted(column, "right")) * ~np.isnan(column)
        return np.asarray(found)

    def are_outside(self, covariates: Array) -> Array:
        """(rows,): which of `covariates` have a continuous value beyond what the study saw."""
        outside = np.zeros(len(covariates), bool)
        for at, scale in zip(self.ranked, self.scales, strict=True):
            if len(scale.knots):
                low, high = (
                    min(scale.values[0], scale.knots[0]),
                    max(scale.values[-1], scale.knots[-1]),
                )
                outside |= (covariates[:, at] < low) | (covariates[:, at] > high)
        return outside
