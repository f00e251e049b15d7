"""Numbers as integers modulo a power of two, in which masks cancel and totals are exact."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.records import Array, expect

_WORD_BITS = 64


@dataclass(frozen=True)
class Encoding:
    """Two's complement in `words` words of 64 bits, with `fraction_bits` after the point."""

    words: int
    fraction_bits: int

    def encode(self, values: Array, members: int) -> Array:
        """(words, numbers) uint64, least significant first, from flat `values`.

        Raises `MalformedError` for a NaN, or a value that could overflow in a total of `members`.
        """
        if not self.fraction_bits:
            return values.astype(np.int64).view(np.uint64)[None].copy()
        scaled = np.rint(np.multiply(values, 2.0**self.fraction_bits, dtype=np.float64))
        rest, limit = np.abs(scaled), 2.0 ** (_WORD_BITS * self.words - 1) / members
        expect((rest < limit).all(), "a sum is too large to be added up, or is not a number")
        if self.words == 1:
            return scaled.astype(np.int64).view(np.uint64)[None]
        encoded = np.empty((self.words, len(values)), np.uint64)
        for word in range(self.words - 1, 0, -1):
            encoded[word] = digit = np.floor(np.ldexp(rest, -_WORD_BITS * word))
            rest -= np.ldexp(digit, _WORD_BITS * word)
        encoded[0] = rest
        return np.where(values < 0, negate(encoded), encoded)

    def decode(self, encoded: Array) -> Array:
        """The flat values of `encoded` words: int64 without fraction bits, and float64 with."""
        signed = encoded[-1].view(np.int64)
        if not self.fraction_bits:
            return np.asarray(signed)
        if self.words == 1:
            return np.asarray(signed * 2.0**-self.fraction_bits)
        sizes = np.where(signed < 0, negate(encoded), encoded)
        values = sum(
            np.ldexp(digits.astype(np.float64), _WORD_BITS * word - self.fraction_bits)
            for word, digits in enumerate(sizes)
        )
        return np.where(signed < 0, -values, values)


WHOLE = Encoding(1, 0)
"""For counts and votes. It alone wraps round, which is what hides how many sites voted."""

STANDARD = Encoding(1, 26)
"""For sums of standardised values: steps of 1.5e-8, below float32's, and totals up to 1.4e11."""

WIDE = Encoding(3, 64)
"""For the few sums of values that nothing bounds, such as an outcome's squares: up to 1.7e38."""


def add_to(total: Array, term: Array) -> None:
    """Add the (words, numbers) `term` to `total` in place, wrapping round at the last word."""
    total += term
    carry = total[0] < term[0] if len(total) > 1 else None
    for word in range(1, len(total)):
        overflowed = total[word] < term[word]
        total[word] += carry
        carry = overflowed | (carry & (total[word] == 0))


def take_from(total: Array, term: Array) -> None:
    """Undo `add_to` for this `total` and `term`."""
    if len(total) == 1:
        total -= term
    else:
        add_to(total, negate(term))


def negate(encoded: Array) -> Array:
    """The (words, numbers) that add up with `encoded` to zero."""
    negated, one = ~encoded, np.zeros_like(encoded)
    one[0] = 1
    add_to(negated, one)
    return negated
