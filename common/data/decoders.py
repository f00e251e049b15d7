"""From one column's cells to the study's numbers, noting each cell that has no right reading."""

import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal

import numpy as np
import polars as pl

from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import Field, Role
from causalrff.common.data.labels import Labels, is_missing_word
from causalrff.common.data.numbers import THOUSAND, MarkEvidence, parse_number, spelling
from causalrff.common.data.table import labelled
from causalrff.common.names import listed, nearest, quoted
from causalrff.common.study import limits

# A decoded cell is a number, null if missing, or NaN if it cannot be read.
UNREADABLE = math.nan
_FEW = 4  # distinct cells, up to which comparing with each is quicker than hashing


def _each_distinct(cells: pl.Series, read: Callable[[str], float | None]) -> pl.Series:
    cells = cells.cast(pl.String).fill_null("")
    readings = {cell: read(cell) for cell in cells.unique()}
    if len(readings) > _FEW:
        return cells.replace_strict(readings, default=None, return_dtype=pl.Float64)
    index = sum(at * (cells == cell).cast(pl.UInt8) for at, cell in enumerate(readings))
    return pl.Series(list(readings.values()), dtype=pl.Float64).gather(index)


class LabelDecoder:
    """Reads the cells of a `field` that has labels, given the source's `value_labels`."""

    def __init__(self, field: Field, value_labels: Mapping[str, str]) -> None:
        self.field = field
        self._labels = Labels(field.labels)
        self._codes = Labels(field.mapping.codes)
        self._coded = {self._labels.find(target) for target in field.mapping.values.values()}
        problem, other = {
            Role.TREATMENT: (
                "a third treatment value",
                "leave its rows out by [eligibility], or list it in arms",
            ),
            Role.OUTCOME: ("a third outcome value", "correct the cells"),
        }.get(field.role, ("an undeclared level", "correct the cells"))
        if field.role is Role.TREATMENT and field.labels[2:]:
            problem = "an undeclared arm"
        if field.is_status:
            problem, other = "an undeclared status", "add it to competing in the study file"
        self._undeclared = Fault(
            field.subject,
            problem,
            f"The study declares {listed(field.labels)}. Translate the code under "
            f'{field.mapping_table} (values = {{ "code" = {quoted(field.labels[0])} }}, '
            f'or missing = ["code"]), or {other}.',
            self._with_nearest,
        )
        self.faults = [self._undeclared]
        self.others: set[str] = set()  # some cells that met none of a criterion's levels
        # A study may know a labelled column by its labels or by its codes. The mapping comes first.
        own = {c: label for c, label in value_labels.items() if self._codes.find(c) is None}
        self._value_labels = own if self._known(own.values()) >= self._known(own) else {}

    def decode(self, cells: pl.Series, lines: pl.Series, checked: pl.Series) -> pl.Series:
        """The index of each of `cells` among the labels. Faults in `checked` `lines` are noted."""
        cells = labelled(cells, self._value_labels)
        indexes = _each_distinct(cells, self._read)
        if self.field.closed:
            self._undeclared.add(indexes.is_nan() & checked, lines, cells)
        elif len(self.others) < limits.MAX_LEVELS:
            others = cells.filter(indexes.is_nan()).unique().sort()
            self.others |= set(others.head(limits.MAX_LEVELS))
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

    def _known(self, cells: Iterable[str]) -> int:
        return sum(index is not None and not math.isnan(index) for index in map(self._read, cells))

    def _with_nearest(self, cell: str) -> str:
        near = nearest(cell, [*self.field.labels, *self.field.mapping.values], cutoff=0.25)
        return quoted(cell) + (f" (nearest: {quoted(near)})" if near else "")


class NumberDecoder:
    """Reads a `field` of numbers. With `clip`, one outside its bounds is moved, and no fault."""

    def __init__(self, field: Field, clip: bool) -> None:
        self.field = field
        self.evidence = MarkEvidence()
        mapping, title, table = field.mapping, field.subject, field.mapping_table
        self._codes = Labels(mapping.codes)
        self._meanings = {
            c: _float(parse_number(mapping.values.get(c, ""), ".")) for c in mapping.codes
        }
        numeric = ((parse_number(code, mapping.decimal), to) for code, to in self._meanings.items())
        self._coded_numbers = {float(number): to for number, to in numeric if number is not None}
        sides = [
            f"{k} {at:g}" for k, at in (("min", field.low), ("max", field.high)) if at is not None
        ]
        sides += ["after scaling"] * ((mapping.scale, mapping.offset) != (1, 0))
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
            f"a value outside the study's bounds ({', '.join(sides)})",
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
        """`cells` as numbers in the study's units. Faults in `checked` `lines` are noted."""
        if cells.dtype == pl.String:
            numbers = self._parse(cells, lines, checked)
        else:
            numbers = self._recode(cells.cast(pl.Float64).fill_nan(None))
            if (blank := self._read("")) is not None:
                numbers = numbers.set(cells.cast(pl.Float64).fill_nan(None).is_null(), blank)
        scale, offset = self.field.mapping.scale, self.field.mapping.offset
        if (scale, offset) != (1, 0):
            # Rounded, so that 700 mm times 0.1 is not a hair above a bound of 70 cm.
            numbers = (numbers * scale + offset).round_sig_figs(14)
        finite = pl.Series(np.abs(numbers.to_numpy()) <= limits.MAX_MAGNITUDE)
        if finite.sum() < numbers.count():
            self._not_numbers.add(numbers.is_nan() & checked, lines, cells)
            self._infinite.add(~finite & numbers.is_not_nan() & checked, lines, cells)
        if self.field.role is Role.CRITERION or (self.field.low, self.field.high) == (None, None):
            return numbers
        within = numbers.clip(self.field.low, self.field.high)
        self.outside.add((within != numbers) & finite & checked, lines, cells)
        return within

    def _parse(self, text: pl.Series, lines: pl.Series, checked: pl.Series) -> pl.Series:
        """polars reads the usual forms all at once, and leaves the others to `_read`."""
        numbers, marks = text.cast(pl.Float64, strict=False), {"."} - self.evidence.decimals
        if numbers.has_nulls() and (numbers.is_null() & (text != "")).any():
            text, marks = text.str.strip_chars(), {".", ","}
            if unusual := set(text.filter(text.str.contains(r"[^ -~]"))):
                text = text.replace({cell: spelling(cell) for cell in unusual})
            numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        numbers = pl.Series(numbers.to_numpy(), nan_to_null=True)
        odd = numbers.is_null()
        if decimal := self.field.mapping.decimal:
            odd |= text.str.contains(THOUSAND["," if decimal == "." else "."])
        else:
            for mark, doubtful in self.evidence.observe(marks, text, numbers):
                self.doubts[mark].add(doubtful & checked, lines, text)
        numbers, at = self._recode(numbers), odd.arg_true()
        return numbers.scatter(at, _each_distinct(text[at], self._read)) if len(at) else numbers

    def _read(self, cell: str) -> float | None:
        if (number := parse_number(cell, self.field.mapping.decimal)) is not None:
            return self._coded_numbers.get(float(number), float(number))
        if (code := self._codes.find(cell)) is not None:
            return self._meanings[code]
        return None if is_missing_word(cell) else UNREADABLE

    def _recode(self, numbers: pl.Series) -> pl.Series:
        return numbers.replace(self._coded_numbers) if self._coded_numbers else numbers


def _float(number: Decimal | None) -> float | None:
    return None if number is None else float(number)
