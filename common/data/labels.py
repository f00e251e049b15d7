"""Matching a cell to one of the labels that a study or a mapping declares."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal

from causalrff.common.data.numbers import parse_number
from causalrff.common.names import fold, tidy

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "null", "nan", ".", "\\n"})
TRUTH_WORDS = dict.fromkeys(["true", "yes", "y", "checked"], 1)
TRUTH_WORDS |= dict.fromkeys(["false", "no", "n", "unchecked"], 0)


def is_missing_word(cell: str) -> bool:
    """Whether `cell` is one of the usual ways to write a missing value."""
    return fold(cell) in MISSING_WORDS


def code_number(cell: str) -> Decimal | None:
    """The number in `cell`, unless a leading zero makes it a code: 0389 is not 389."""
    return None if re.match(r"0\d", fold(cell)) else parse_number(cell)


def plain_code(cell: str) -> str:
    """`cell` in one spelling, whether a whole number was stored as 7, 7.0 or 7.0e0."""
    cell = tidy(cell)
    number = code_number(cell) if re.fullmatch(r"-?\d+[.,](00?|\d+[eE]\+?\d\d?)", cell) else None
    return str(int(number)) if number is not None and number == int(number) else cell


class Labels:
    """Finds a label by its spelling, then by its number, then by its truth value.

    A looser reading counts only if it fits a single label.
    """

    def __init__(self, labels: Iterable[str]) -> None:
        self._labels = list(dict.fromkeys(labels))
        readings: list[Callable[[str], object]] = [tidy, fold, code_number]
        if {0, 1} <= set(map(self._truth, self._labels)):
            readings.append(self._truth)
        self._indexes = [(reading, self._index(reading)) for reading in readings]

    def find(self, cell: str) -> str | None:
        """The label that `cell` spells, if there is exactly one."""
        for reading, index in self._indexes:
            if found := index.get(reading(cell)):
                return found[0] if len(found) == 1 else None
        return None

    def _index(self, reading: Callable[[str], object]) -> dict[object, list[str]]:
        index: dict[object, list[str]] = {}
        for label in self._labels:
            index.setdefault(reading(label), []).append(label)
        index.pop(None, None)
        return index

    def _truth(self, text: str) -> object:
        # Among the grades 0 to 3, "yes" does not mean 1; nor is F false beside M and T.
        digit = {"t": 1, "f": 0}.get(fold(text), parse_number(text))
        return digit if len(self._labels) == 2 and digit in (0, 1) else TRUTH_WORDS.get(fold(text))
