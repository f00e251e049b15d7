"""Terms: products of a few steps and slopes, for what smooth features cannot follow."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from causalrff.common.kernels.inputs import VALUE, Inputs
from causalrff.common.records import Array, Record, expect, expect_whole

MOST_FACTORS = 3
TERM_WIDTH = 1 + 3 * MOST_FACTORS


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

    def values(
        self, inputs: Inputs, covariates: Array, values: Array, slopes: bool = True
    ) -> Array:
        """(rows, terms), from the arguments of `factor_values`. Without `slopes`, their cells."""
        found = np.ones((len(covariates), len(self)), np.float32, order="F")
        known = cache(lambda f: factor_values(f, inputs, covariates, values).astype(np.float32))
        for column, term in zip(found.T, self.each, strict=True):
            for factor in term.factors:
                if slopes or factor.shape != Shape.SLOPE:
                    column *= known(factor)
        return found

    def check(self, inputs: Inputs, parts: int) -> None:
        """Raise `MalformedError` unless every term is of these `inputs`, and one of the `parts`."""
        expect_whole("terms", self.table, 0, 2**20, range(2**12), TERM_WIDTH)
        for term in self.each:
            expect(term.part < parts and term.factors, "a term is out of range")
            for at, shape, knot in term.factors:
                known = at < inputs.size and shape <= Shape.SLOPE
                expect(known and knot < len(inputs.knots_of(at)), "a term is out of range")
                expect(
                    shape != Shape.SLOPE or inputs.code[at] == VALUE, "an indicator has no slope"
                )
