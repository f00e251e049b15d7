"""Matching a cell to one of the labels that a study or a mapping declares."""

from collections.abc import Callable, Iterable

from causalrff.common.data.numbers import parse_number
from causalrff.common.names import fold, tidy

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "null", "nan", "."})
TRUTH_WORDS = {"true": 1, "yes": 1, "y": 1, "false": 0, "no": 0, "n": 0}


def is_missing_word(cell: str) -> bool:
    return fold(cell) in MISSING_WORDS


class Labels:
    """Finds a label by its spelling, then by its number, then by its truth value.

    A looser reading counts only if it fits a single label.
    """

    def __init__(self, labels: Iterable[str]) -> None:
        self._labels = list(dict.fromkeys(labels))
        readings: list[Callable[[str], object]] = [tidy, fold, parse_number]
        if {0, 1} <= set(map(self._truth, self._labels)):
            readings.append(self._truth)
        self._indexes = [(reading, self._index(reading)) for reading in readings]

    def find(self, cell: str) -> str | None:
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

    def _truth(self, text: str) -> float | None:
        # Among the grades 0 to 3, "yes" does not mean 1.
        number = parse_number(text) if len(self._labels) == 2 else None
        return number if number in (0, 1) else TRUTH_WORDS.get(fold(text))
