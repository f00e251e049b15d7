"""The column that says which site each row of a pooled table belongs to."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import polars as pl

from causalrff.common.data import Source
from causalrff.common.data.faults import Fault
from causalrff.common.data.labels import is_missing_word, plain_code
from causalrff.common.data.opening import open_table
from causalrff.common.data.table import LINE, Table, labelled
from causalrff.common.errors import InputError
from causalrff.common.names import fold, quoted
from causalrff.common.records import Array
from causalrff.common.study import limits


@dataclass(frozen=True)
class SiteColumn:
    """Each row's site."""

    table: Table
    column: str
    names: tuple[str, ...]  # sorted
    lines: Array  # ascending
    sites: Array  # each line's index into `names`

    @classmethod
    def read(cls, source: Source, column: str) -> Self:
        """The sites that `column` of `source` names."""
        table = open_table(source, [column])
        rows = pl.concat(table.rows([at := table.position(column)]))
        cells = labelled(rows[str(at)], table.value_labels.get(table.header[at], {}))
        rows = rows.select(LINE, cell=cells.fill_null(""))
        spellings = rows["cell"].value_counts().sort("count", "cell", descending=[True, False])
        if spellings.height > 10 * limits.MAX_SITES:
            raise InputError(
                f"{table.name}: column {quoted(column)} has {spellings.height:,} values, and the "
                f"limit is {limits.MAX_SITES:,} sites. Name the column that holds the site."
            )
        # "UK" and "uk " are one site, which goes by its commonest spelling.
        commonest: dict[str, str] = {}
        named = {cell: plain_code(cell) for cell in spellings["cell"]}
        named = {cell: commonest.setdefault(fold(name), name) for cell, name in named.items()}
        names = tuple(sorted(commonest.values()))
        indexes = {name: index for index, name in enumerate(names)}
        sites = rows["cell"].replace_strict(
            {cell: indexes[name] for cell, name in named.items()}, return_dtype=pl.Int64
        )
        found = cls(table, column, names, rows[LINE].to_numpy(), sites.to_numpy())
        found.check(declared=[name for name in names if name])
        return found

    def check(self, declared: Collection[str]) -> None:
        """Refuse rows without a site. "NA" is a site only if it is among the `declared`."""
        nameless = [is_missing_word(name) and name not in declared for name in self.names]
        mend = 'Give each row its site, or remove it. If "NA" is a site, list it in the study file.'
        fault = Fault(f"column {quoted(self.column)}", "no site", mend)
        names = pl.Series(self.names).gather(self.sites)
        fault.add(pl.Series(nameless).gather(self.sites), pl.Series(self.lines), names)
        self.table.raise_faults([fault])
