"""Numbers as hospitals write them, and whether a mark in one is a decimal or a thousands mark."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

import polars as pl

from causalrff.common.names import fold

# Either a decimal with three places, or a thousand and more.
THOUSAND = {mark: rf"^[+-]?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$" for mark in ".,"}
_PLAIN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,4})?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,' ])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")


def spelling(cell: str) -> str:
    """`cell` with ordinary digits, signs and spaces."""
    # Folding would make 103 of 10³.
    raised = not cell.isascii() and any(c.isdigit() and not c.isdecimal() for c in cell)
    return cell if raised else fold(cell)


def parse_number(cell: str, decimal: str | None = None) -> Decimal | None:
    """The exact number in `cell`. Unless `decimal` is the other mark, 1,234 is just over one."""
    text = spelling(cell[:1000])
    grouped = _GROUPED.fullmatch(text)
    if _PLAIN.fullmatch(text) and not (grouped and decimal not in (None, grouped[1])):
        return Decimal(text.replace(",", "."))
    return Decimal(text.replace(grouped[1], "").replace(",", ".")) if grouped else None


def stored_text(numbers: pl.Series) -> pl.Series:
    """`numbers` as text that loses nothing. A trailing zero keeps 1.234 from being a thousand."""
    text = numbers.cast(pl.String).str.replace(r"\.0*$|(\.[0-9]*[1-9])0+$", "$1")
    return text.str.replace(THOUSAND["."], "${0}0")


def cells_as_text(cells: Sequence[object]) -> pl.Series:
    """`cells` of any mixture of Python's types, as text. None is a missing value."""
    text = pl.Series([None if cell is None else str(cell) for cell in cells], dtype=pl.String)
    stored = pl.Series([isinstance(cell, float | Decimal) for cell in cells], dtype=pl.Boolean)
    return stored_text(text).zip_with(stored, text)


@dataclass
class MarkEvidence:
    """What one column's plain cases, such as 12,5 and 973, say of its decimal mark."""

    decimals: set[str] = field(default_factory=set)
    thousands: set[str] = field(default_factory=set)
    whole: float = -1.0  # the largest number without a mark

    def observe(
        self, marks: set[str], text: pl.Series, numbers: pl.Series
    ) -> Iterator[tuple[str, pl.Series]]:
        """Learn from `text`, read as `numbers`. Yields `marks` with cells that may be thousands."""
        whole = numbers.is_not_null()
        for mark in marks:
            if (marked := text.str.contains(mark, literal=True)).any():
                doubtful, whole = text.str.contains(THOUSAND[mark]), whole & ~marked
                if (marked & ~doubtful & numbers.is_not_null()).any():
                    self.decimals.add(mark)
                grouped = rf"^[+-]?\d+[{mark}]\d{{3}}[.,]\d"
                if text.filter(numbers.is_null()).str.contains(grouped).any():
                    self.thousands.add(mark)
                yield mark, doubtful
        if not self.decimals and self.whole < 10:
            self.whole = abs(numbers.filter(whole).to_numpy()).max(initial=self.whole)

    def settles(self, mark: str, file_decimals: set[str]) -> bool:
        """Whether `mark` is surely a decimal mark here, given the whole file's `file_decimals`."""
        if mark in self.thousands:
            return False
        if self.decimals:
            return "." in self.decimals if mark == "." else self.decimals == {","}
        # Beside 973, no other column can show that 1.209 is not a thousand.
        if file_decimals:
            return file_decimals == {mark} and self.whole < 10
        return mark == "." and self.whole < 0
