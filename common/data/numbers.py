"""Numbers as hospitals write them, and whether a mark in one is a decimal or a thousands mark."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from causalrff.common.names import fold

# Either a decimal with three places, or a thousand and more.
THOUSAND_WITH_POINT = r"^[+-]?[1-9][0-9]{0,2}\.[0-9]{3}$"
THOUSAND_WITH_COMMA = r"^[+-]?[1-9][0-9]{0,2},[0-9]{3}$"
THOUSAND = {".": THOUSAND_WITH_POINT, ",": THOUSAND_WITH_COMMA}

_PLAIN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,' ])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")


def spelling(cell: str) -> str:
    """The cell with ordinary digits, signs and spaces."""
    # Folding would make 103 of 10³.
    raised = any(c.isdigit() and not c.isdecimal() for c in cell)
    return cell if raised else fold(cell)


def parse_number(cell: str, decimal: str | None = None) -> float | None:
    """One cell's number. Unless `decimal` names the other mark, 1,234 is a little over one."""
    text = spelling(cell[:1000])
    grouped = _GROUPED.fullmatch(text)
    if _PLAIN.fullmatch(text) and not (grouped and decimal not in (None, grouped[1])):
        return float(text.replace(",", "."))
    return float(text.replace(grouped[1], "").replace(",", ".")) if grouped else None


@dataclass
class MarkEvidence:
    """What one column's plain cases, such as 12,5 and 0.125, say of its decimal mark."""

    decimals: frozenset[str] = frozenset()
    thousands: frozenset[str] = frozenset()
    has_whole_numbers: bool = False

    def observe(self, mark: str, numbers: pl.Series) -> pl.Series | None:
        """Learn from cells that hold numbers. Returns those that look like thousands, if any."""
        doubtful = None
        # One plain decimal point settles all of a column's points, and it is usually near the top.
        for part in (numbers.head(32), numbers):
            if mark == "." and mark in self.decimals:
                return None
            marked = part.str.contains(mark, literal=True)
            doubtful = part.str.contains(THOUSAND[mark]) if marked.any() else None
            if doubtful is not None and (marked & ~doubtful).any():
                self.decimals |= {mark}
        return doubtful

    def observe_groups(self, cells: Iterable[str]) -> None:
        """Learn from cells such as 1.234.567 and 1.234,5, which no decimal mark explains."""
        grouped = (_GROUPED.fullmatch(cell) for cell in cells)
        self.thousands |= {found[1] for found in grouped if found}

    def settles(self, mark: str, file_decimals: frozenset[str], separator: str | None) -> bool:
        """Whether `mark` before three last digits is surely a decimal mark in this column."""
        if mark in self.thousands:
            return False
        decimals = self.decimals or file_decimals
        if mark == ",":
            return decimals == {","}
        if decimals:
            return "." in self.decimals or decimals == {"."}
        # The countries that write 850 and 1.200 do not separate their cells with commas.
        return separator in (",", None) or not self.has_whole_numbers
