"""The column that says which site each row of a pooled table belongs to."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import polars as pl

from causalrff.common.data import Source
from causalrff.common.data.faults import Fault, PatientRows, raise_faults
from causalrff.common.data.labels import is_missing_word
from causalrff.common.data.numbers import parse_number
from causalrff.common.data.opening import open_table
from causalrff.common.data.table import LINE, Table
from causalrff.common.errors import InputError
from causalrff.common.names import did_you_mean, fold, listed, quoted, tidy
from causalrff.common.records import Array
from causalrff.common.study import limits


@dataclass(frozen=True)
class SiteColumn:
    table: Table
    column: str
    names: tuple[str, ...]  # sorted
    lines: Array  # ascending
    sites: Array  # each line's index into `names`

    @classmethod
    def read(cls, source: Source, column: str) -> Self:
        table = open_table(source, [column])
        rows = _cells(table, column)
        spellings = rows["cell"].value_counts().sort("count", "cell", descending=[True, False])
        if spellings.height > 10 * limits.MAX_SITES:
            raise InputError(
                f"{table.name}: column {quoted(column)} has {spellings.height:,} values, and the "
                f"limit is {limits.MAX_SITES:,} sites. Name the column that holds the site."
            )
        # "UK" and "uk " are one site, which goes by its commonest spelling.
        commonest: dict[str, str] = {}
        named = {c: commonest.setdefault(fold(_name(c)), _name(c)) for c in spellings["cell"]}
        names = tuple(sorted(commonest.values()))
        indexes = {name: index for index, name in enumerate(names)}
        sites = rows["cell"].replace_strict(
            {cell: indexes[name] for cell, name in named.items()}, return_dtype=pl.Int64
        )
        found = cls(table, column, names, rows[LINE].to_numpy(), sites.to_numpy())
        found.check(declared=[name for name in names if name])
        return found

    def check(self, declared: Collection[str]) -> None:
        """Refuse rows without a site. "NA" is a site only if the study lists it."""
        nameless = [is_missing_word(name) and name not in declared for name in self.names]
        mend = 'Give each row its site, or remove it. If "NA" is a site, list it in the study file.'
        fault = Fault(f"column {quoted(self.column)}", "no site", mend)
        names = pl.Series(self.names).gather(self.sites)
        fault.add(pl.Series(nameless).gather(self.sites), pl.Series(self.lines), names)
        raise_faults(self.table, [], [fault])


def _name(cell: str) -> str:
    """A hospital's number is the same whether it was stored as 7, 7.0 or 7e0."""
    name = tidy(cell)
    number = parse_number(name) if re.fullmatch(r"\d+([.,]0|[.,]\d+[eE]\+?\d+)", name) else None
    return str(int(number)) if number is not None and number.is_integer() else name


def _cells(table: Table, column: str) -> pl.DataFrame:
    found = table.positions(column)
    if len(found) > 1:
        raise InputError(f"{table.name}: the site column {quoted(column)} is duplicated. Keep one.")
    if not found:
        hint = did_you_mean(column, table.header) or f" It has {listed(table.header)}."
        raise InputError(f"{table.name} has no site column {quoted(column)}.{hint}")
    body, cell = PatientRows(table), pl.col(str(found[0])).cast(pl.String).fill_null("")
    parts = [batch.select(LINE, cell=cell) for batch in body.batches(found)]
    if not parts:
        raise_faults(table, body.emptiness(), [body.ragged])
    return pl.concat(parts)
