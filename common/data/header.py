"""Finding the header among the first rows of a text file or a sheet."""

from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from causalrff.common.data.labels import is_missing_word
from causalrff.common.data.numbers import parse_number
from causalrff.common.names import fold

SEARCH_ROWS = 100
SAMPLE_ROWS = 2 * SEARCH_ROWS  # so that some patients follow the header
_MOST_SUBHEADINGS = 3  # Qualtrics writes two
_LEAST_PATIENTS = 10  # among fewer, any column may have just two values


class Header(NamedTuple):
    """Of two candidates, the greater is the likelier header."""

    wanted: int  # how many of the wanted columns it names
    filled: int
    names: tuple[str, ...]
    in_doubt: bool  # a row above it has too many cells to be a title
    lines: tuple[int, ...]  # its own, and then those of any subheadings

    @property
    def width(self) -> int:
        """Its cells, up to the last that has a name."""
        return max((at + 1 for at, name in enumerate(self.names) if fold(name)), default=0)


def find_header(rows: Mapping[int, Sequence[str]], columns: Collection[str]) -> Header:
    """Of `rows` by their lines, the one that names most of `columns`, or else the fullest."""
    names = {line: list(filter(None, map(fold, row))) for line, row in rows.items()}
    lines, wanted = [line for line in names if names[line]], set(map(fold, columns))
    merits = [(len(wanted.intersection(names[n])), len(names[n])) for n in lines[:SEARCH_ROWS]]
    if not merits:
        return Header(0, 0, (), False, (0,))
    at = merits.index(max(merits))
    in_doubt = any(2 * filled > merits[at][1] for _, filled in merits[:at])
    end, body = at + 1, [rows[line] for line in lines]
    while end <= at + _MOST_SUBHEADINGS and _starts_with_subheading(body[end:]):
        end += 1
    return Header(*merits[at], tuple(body[at]), in_doubt, tuple(lines[at:end]))


def _starts_with_subheading(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first row holds questions or units, and cannot be a patient's.

    It has no number, and no label that a patient has. It has words above two columns of numbers,
    or above one if the table has a column of two labels, such as the arm, of which it has neither.
    """
    words, two_labels = 0, False
    for column in zip_longest(*rows, fillvalue=""):
        others = [fold(cell) for cell in column[1:] if not is_missing_word(cell)]
        patients = others[_MOST_SUBHEADINGS:]
        two_labels |= len(patients) >= _LEAST_PATIENTS and len(set(patients)) == 2
        if not is_missing_word(first := fold(column[0])):
            if parse_number(first) is not None or first in others:
                return False
            words += 2 * sum(parse_number(cell) is not None for cell in others) > len(others)
    return words >= (1 if two_labels else 2)
