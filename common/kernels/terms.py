"""Terms: products of a few steps and slopes, for what smooth features cannot follow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from causalrff.common.kernels.inputs import VALUE, Inputs
from causalrff.common.records import Array, Record, expect, expect_whole

MOST_FACTORS = 3
TERM_WIDTH = 1 + 3 * MOST_FACTORS

# A factor's three fields fit one integer, which sorts as the factor does.
_LARGEST_FIELD = 2**20
_PLACE_VALUES = np.array([2**42, 2**21, 1])
_NO_FACTOR = np.iinfo(np.int64).max


class Shape(IntEnum):
    """What a factor makes of its input. A missing value is neither above nor below."""

    NONE = 0
    ABOVE = 1  # 1 at the knot or above it; for an indicator, 1 where it holds
    BELOW = 2
    SLOPE = 3  # the normal score


class Factor(NamedTuple):
    input: int
    shape: int
    knot: int = 0


class Term(NamedTuple):
    """The product of its `factors`. In a `part` above 0 it is part of that arm's effect."""

    part: int
    factors: tuple[Factor, ...]

    @classmethod
    def of(cls, part: int, factors: Sequence[Factor]) -> Self:
        """The term of this `part` and these `factors`, the same whatever their order."""
        return cls(part, tuple(sorted(factors)))

    def without(self, at: int) -> "Term":
        """The term without the factor `at` this index."""
        return Term(self.part, self.factors[:at] + self.factors[at + 1 :])

    def with_factor(self, factor: Factor) -> "Term":
        """The term times one more `factor`."""
        return Term.of(self.part, [*self.factors, factor])

    def parts(self) -> Iterator["Term"]:
        """The terms with one factor fewer."""
        return (self.without(at) for at in range(len(self.factors)) if len(self.factors) > 1)


def factor_values(factor: Factor, inputs: Inputs, covariates: Array, values: Array) -> Array:
    """(rows,): a `factor` of the `inputs`, at `covariates` whose `Inputs.values` are `values`."""
    if factor.shape == Shape.SLOPE:
        return values[:, factor.input]
    column = values[:, factor.input]
    if inputs.code[factor.input] == VALUE:
        column = covariates[:, inputs.covariate[factor.input]]
    knot = inputs.knots_of(factor.input)[factor.knot]
    return np.asarray(column >= knot if factor.shape == Shape.ABOVE else column < knot)


@dataclass(frozen=True, eq=False)
class Terms(Record):
    table: Array  # (terms, TERM_WIDTH): the part, and then each factor's fields

    @classmethod
    def of(cls, terms: Sequence[Term]) -> Self:
        """The record of these `terms`."""
        table = np.zeros((len(terms), TERM_WIDTH), np.int64)
        for row, term in zip(table, terms, strict=True):
            row[: 1 + 3 * len(term.factors)] = [term.part, *np.ravel(term.factors)]
        return cls(table)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def each(self) -> list[Term]:
        return [
            Term.of(
                row[0],
                [f for at in range(1, TERM_WIDTH, 3) if (f := Factor(*row[at : at + 3])).shape],
            )
            for row in self.table.tolist()
        ]

    @property
    def factors(self) -> list[Factor]:
        """The distinct ones, in order."""
        return self._factored[0]

    @cached_property
    def _factored(self) -> tuple[list[Factor], Array]:
        """The `factors`, and the (MOST_FACTORS, terms) places of each term's, past them if none."""
        fields = self.table[:, 1:].reshape(-1, 3)
        keys = np.where(fields[:, 1] == Shape.NONE, _NO_FACTOR, fields @ _PLACE_VALUES)
        distinct, first, places = np.unique(keys, return_index=True, return_inverse=True)
        factors = list(map(Factor._make, fields[first[distinct != _NO_FACTOR]].tolist()))
        return factors, np.sort(places.reshape(-1, MOST_FACTORS)).T

    def values(
        self, inputs: Inputs, covariates: Array, values: Array, slopes: bool = True
    ) -> Array:
        """(rows, terms), from the arguments of `factor_values`. Without `slopes`, their cells."""
        factors, (first, *others) = self._factored
        known = np.ones((len(factors) + 1, len(covariates)), np.float32)
        for row, factor in zip(known, factors, strict=False):
            if slopes or factor.shape != Shape.SLOPE:
                row[:] = factor_values(factor, inputs, covariates, values)
        found = known[first]
        for places in others:
            found *= known[places]
        return np.asarray(found.T)

    def check(self, inputs: Inputs, parts: int) -> None:
        """Raise `MalformedError` unless every term is of these `inputs`, and one of the `parts`."""
        expect_whole("terms", self.table, 0, _LARGEST_FIELD, range(2**12), TERM_WIDTH)
        has_factors = self.table[:, 2::3].any(axis=1)
        expect(np.all((self.table[:, 0] < parts) & has_factors), "a term is out of range")
        for at, shape, knot in self.factors:
            known = at < inputs.size and shape <= Shape.SLOPE
            expect(known and knot < len(inputs.knots_of(at)), "a term is out of range")
            expect(shape != Shape.SLOPE or inputs.code[at] == VALUE, "an indicator has no slope")
