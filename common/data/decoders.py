"""From one column's cells to the study's numbers, noting each cell that has no right reading."""

import math
import re

import numpy as np
import polars as pl

from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import Field, Role
from causalrff.common.data.labels import Labels, is_missing_word
from causalrff.common.data.numbers import THOUSAND, MarkEvidence, parse_number, spelling
from causalrff.common.names import listed, nearest, printable, quoted
from causalrff.common.study import limits

# A decoded cell is a number, null for a gap, or NaN if it cannot be read.
UNREADABLE = math.nan


def subject(field: Field) -> str:
    alias = f" (the study's {quoted(field.name)})" if field.mapping.column else ""
    return f"column {quoted(field.column)}{alias}"


def mapping_table(field: Field) -> str:
    bare = re.fullmatch(r"[A-Za-z0-9_-]+", field.name)
    return f"[{printable(field.name) if bare else quoted(field.name)}] in the mapping"


def _each_distinct(cells: pl.Series, readings: dict[str, float | None]) -> pl.Series:
    return cells.replace_strict(readings, default=None, return_dtype=pl.Float64)


class LabelDecoder:
    def __init__(self, field: Field) -> None:
        self.field = field
        self._labels = Labels(field.labels)
        self._codes = Labels([*field.mapping.values, *field.mapping.missing])
        self._coded = {self._labels.find(target) for target in field.mapping.values.values()}
        problem, other = {
            Role.TREATMENT: ("a third treatment value", "leave its rows out by [eligibility]"),
            Role.OUTCOME: ("a third outcome value", "correct the cells"),
        }.get(field.role, ("an undeclared level", "correct the cells"))
        self._undeclared = Fault(
            subject(field),
            problem,
            f"The study declares {listed(field.labels)}. Translate the code under "
            f'{mapping_table(field)} (values = {{ "code" = {quoted(field.labels[0])} }}, '
            f'or missing = ["code"]), or {other}.',
            self._with_nearest,
        )
        self.faults = [self._undeclared]
        self.others: set[str] = set()  # some cells that met none of a criterion's levels

    def decode(self, cells: pl.Series, lines: pl.Series, checked: pl.Series) -> pl.Series:
        """Each cell's index among the labels. Only faults in `checked` rows are noted."""
        cells = cells.cast(pl.String).fill_null("")
        indexes = _each_distinct(cells, {cell: self._read(cell) for cell in cells.unique()})
        if self.field.closed:
            self._undeclared.add(indexes.is_nan() & checked, lines, cells)
        elif len(self.others) < limits.MAX_LEVELS:
            self.others |= set(
                cells.filter(indexes.is_nan()).unique().sort().head(limits.MAX_LEVELS)
            )
        return indexes

    def _read(self, cell: str) -> float | None:
        code = self._codes.find(cell)
        if code in self.field.mapping.missing:
            return None
        text = cell if code is None else self.field.mapping.values[code]
        label = self._labels.find(text)
        if label is None:
            return None if is_missing_word(text) else UNREADABLE
        # At a site that codes 1 and 2, a stray 0 is not the study's 0.
        if code is None and label in self._coded and parse_number(cell) is not None:
            return UNREADABLE
        return float(self.field.labels.index(label))

    def _with_nearest(self, cell: str) -> str:
        near = nearest(cell, [*self.field.labels, *self.field.mapping.values], cutoff=0.25)
        return quoted(cell) + (f" (nearest: {quoted(near)})" if near else "")


class NumberDecoder:
    def __init__(self, field: Field, clip: bool) -> None:
        self.field = field
        self.evidence = MarkEvidence()
        self._codes = Labels([*field.mapping.values, *field.mapping.missing])
        title, table = subject(field), mapping_table(field)
        self._not_numbers = Fault(
            title,
            "not a number",
            "Write the number alone, with no unit or sign such as <, or leave the cell blank. "
            f'Or, under {table}, say what it stands for (values = {{ "<5" = 2.5 }}, '
            'or missing = ["code"]).',
        )
        self._infinite = Fault(
            title,
            f"infinity, or a number beyond ±{limits.MAX_MAGNITUDE:g},",
            "Correct the cells, or leave them blank.",
        )
        self.outside = Fault(
            title,
            f"a value outside the study's bounds ({self._bounds()})",
            f"Correct the cells. If the units differ, set scale under {table}; "
            "if it is a code for unknown, list it there (missing = [999]).",
        )
        self.faults = [self._not_numbers, self._infinite, *([] if clip else [self.outside])]
        self.doubts = {
            mark: Fault(
                title,
                f'an ambiguous number ("{mark}" could mark decimals or thousands)',
                f'Name the decimal mark under {table}, or at its top: decimal = "," or ".".',
            )
            for mark in THOUSAND
        }

    def decode(self, cells: pl.Series, lines: pl.Series, checked: pl.Series) -> pl.Series:
        """Numbers in the study's units. Only faults in `checked` rows are noted."""
        if cells.dtype == pl.String:
            numbers = self._parse(cells, lines, checked)
        else:
            numbers = cells.cast(pl.Float64).fill_nan(None)
        numbers = self._rescale(self._recode(cells, numbers))
        finite = pl.Series(np.abs(numbers.to_numpy()) <= limits.MAX_MAGNITUDE)
        if finite.sum() < numbers.count():
            self._not_numbers.add(numbers.is_nan() & checked, lines, cells)
            self._infinite.add(~finite & numbers.is_not_nan() & checked, lines, cells)
        if self.field.role is Role.CRITERION or (self.field.low, self.field.high) == (None, None):
            return numbers
        within = numbers.clip(self.field.low, self.field.high)
        self.outside.add((within != numbers) & finite & checked, lines, cells)
        return within

    def _parse(self, cells: pl.Series, lines: pl.Series, checked: pl.Series) -> pl.Series:
        text, numbers = cells, cells.cast(pl.Float64, strict=False)
        odd = numbers.is_null() & (cells != "") if numbers.has_nulls() else numbers.is_null()
        marks = ["."]
        if odd.any():
            text, marks = cells.str.strip_chars(), [".", ","]
            if not (plain := ~text.str.contains(r"[^ -~]")).all():
                spellings = {cell: spelling(cell) for cell in text.filter(~plain).unique()}
                text = text.replace(spellings)
            numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            odd = numbers.is_null() & (text != "")
        numbers = pl.Series(numbers.to_numpy(), nan_to_null=True)
        if decimal := self.field.mapping.decimal:
            odd |= text.str.contains(THOUSAND["," if decimal == "." else "."])
        else:
            self._weigh_marks(marks, text, numbers, lines, checked)
        if not odd.any():
            return numbers
        readings = {cell: self._read(cell) for cell in text.filter(odd).unique()}
        self.evidence.observe_groups(readings)
        return _each_distinct(text, readings).zip_with(odd.fill_null(False), numbers)

    def _read(self, cell: str) -> float | None:
        number = parse_number(cell, self.field.mapping.decimal)
        return UNREADABLE if number is None and not is_missing_word(cell) else number

    def _weigh_marks(
        self,
        marks: list[str],
        text: pl.Series,
        numbers: pl.Series,
        lines: pl.Series,
        checked: pl.Series,
    ) -> None:
        if numbers.has_nulls():
            text = text.set(numbers.is_null(), None)
        for mark in marks:
            if (doubtful := self.evidence.observe(mark, text)) is not None:
                self.doubts[mark].add(doubtful & checked, lines, text)
        if not self.evidence.decimals and not self.evidence.has_whole_numbers:
            self.evidence.has_whole_numbers = not text.str.contains(".", literal=True).all()

    def _recode(self, cells: pl.Series, numbers: pl.Series) -> pl.Series:
        """Apply the mapping's `values` and `missing`, whose codes may be numbers or words."""
        mapping = self.field.mapping
        if not (mapping.values or mapping.missing):
            return numbers
        meanings = {code: parse_number(target, ".") for code, target in mapping.values.items()}
        meanings |= dict.fromkeys(mapping.missing)
        text = cells.cast(pl.String).fill_null("")
        coded_numbers = [parse_number(code, mapping.decimal) for code in meanings]
        suspects = numbers.is_in(pl.Series(coded_numbers, dtype=pl.Float64).implode())
        suspects = (suspects | ~numbers.is_finite()).fill_null(True)
        found = {cell: self._codes.find(cell) for cell in text.filter(suspects).unique()}
        readings = {cell: meanings[code] for cell, code in found.items() if code is not None}
        if not readings:
            return numbers
        return _each_distinct(text, readings).zip_with(text.is_in(list(readings)), numbers)

    def _rescale(self, numbers: pl.Series) -> pl.Series:
        mapping = self.field.mapping
        if (mapping.scale, mapping.offset) == (1, 0):
            return numbers
        # Rounded, so that 700 mm times 0.1 is not a hair above a bound of 70 cm.
        return (numbers * mapping.scale + mapping.offset).round_sig_figs(14)

    def _bounds(self) -> str:
        low, high, scaled = self.field.low, self.field.high, self.field.mapping
        sides = [f"{key} {at:g}" for key, at in (("min", low), ("max", high)) if at is not None]
        return ", ".join(sides + ["after scaling"] * ((scaled.scale, scaled.offset) != (1, 0)))
