"""The sample of a table from which a study file is drafted."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from causalrff.common.data.labels import Labels, is_missing_word, plain_code
from causalrff.common.data.numbers import parse_number
from causalrff.common.data.strays import stray_values
from causalrff.common.data.table import Table, labelled
from causalrff.common.names import counted, fold, printable, tidy

SAMPLE_ROWS = 100_000
MOST_LEVELS = 20
BINARY = Labels(["0", "1"])


@dataclass(frozen=True)
class SampledColumn:
    """What a sample shows of one column."""

    name: str
    counts: Counter[str]  # of the cells that are not missing
    with_outcome: Counter[tuple[str, str]]  # of those cells, beside an outcome that is not missing

    @property
    def numbers(self) -> float:
        """The share of cells that are numbers."""
        found = sum(n for cell, n in self.counts.items() if parse_number(cell) is not None)
        return found / max(1, self.counts.total())

    @property
    def is_binary(self) -> bool:
        """Whether it holds only yes and no, in any of their spellings."""
        return {BINARY.find(cell) for cell in self.counts} == {"0", "1"}

    @property
    def words(self) -> str:
        """Its name, with a space between words."""
        return re.sub(r"[\W_]+", " ", fold(re.sub(r"([a-z])([A-Z])", r"\1 \2", self.name))).strip()

    def stray_note(self) -> str:
        """A comment on any far-off value, such as 999."""
        numbers = np.array([parse_number(cell) for cell in self.counts], dtype=float)
        return "".join(
            f" # CHECK: {stray}, in {counted(stray.rows, 'row')}. Is it a code for unknown?"
            for stray in stray_values(numbers.repeat(list(self.counts.values())))
        )

    def levels(self) -> list[str]:
        """One spelling for each level, the commonest level first."""
        spellings: dict[str, str] = {}
        for cell, _ in self.counts.most_common():
            spellings.setdefault(fold(plain_code(cell)), printable(plain_code(cell)))
        return list(spellings.values())


def sample_columns(table: Table, outcome_at: int) -> tuple[dict[int, SampledColumn], int]:
    """The named columns of `table`, whose outcome is at `outcome_at`, and the rows sampled."""
    names = enumerate(map(tidy, table.header))
    columns = {at: SampledColumn(name, Counter(), Counter()) for at, name in names if name}
    rows = 0
    for batch in table.rows(columns):
        batch = batch.head(SAMPLE_ROWS - rows)
        batch = batch.with_columns(_labelled(table, at, batch[str(at)]) for at in columns)
        outcomes = batch[str(outcome_at)].cast(pl.String).fill_null("")
        if outcomes.n_unique() > MOST_LEVELS:  # not binary, and its pairs would be as many as rows
            outcomes = pl.repeat("", batch.height, eager=True)
        for at, column in columns.items():
            pairs = pl.DataFrame({"cell": batch[str(at)].cast(pl.String), "outcome": outcomes})
            for cell, outcome, count in sorted(pairs.drop_nulls().group_by("*").len().rows()):
                if not is_missing_word(cell):
                    column.counts[tidy(cell)] += count
                    if not is_missing_word(outcome):
                        column.with_outcome[fold(cell), fold(outcome)] += count
        if (rows := rows + batch.height) == SAMPLE_ROWS:
            break
    table.raise_faults()
    return columns, rows


def _labelled(table: Table, at: int, cells: pl.Series) -> pl.Series:
    """A column's value labels, unless they are only remarks on some of its numbers."""
    labels, cells = table.value_labels.get(table.header[at], {}), cells.cast(pl.String)
    codes = (plain_code(cell) for cell in cells.drop_nulls().unique() if cell)
    return labelled(cells, labels) if labels and all(c in labels for c in codes) else cells
