"""A table's faults. They quote cells, so they are for the site's own screen only."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from causalrff.common.names import counted, quoted

_EXAMPLES = 5


@dataclass
class Fault:
    """One kind of fault in one column: how many rows have it, and the first few."""

    subject: str
    problem: str
    mend: str
    describe: Callable[[str], str] = quoted
    count: int = 0
    examples: list[tuple[int, str]] = field(default_factory=list)

    def add(self, where: pl.Series, lines: pl.Series, cells: pl.Series) -> None:
        """Count the rows in which `where` is true, and quote the first by `lines` and `cells`."""
        if where.any():
            self.count += int(where.sum())
            first = where.arg_true().head(_EXAMPLES - len(self.examples))
            shown = cells[first].cast(pl.String).fill_null("")
            self.examples += zip(lines[first], shown, strict=True)

    def text(self, place: str) -> str:
        """The fault and its mend, in which a row is called a `place`."""
        shown = [f"{place} {line}: {self.describe(cell)}" for line, cell in self.examples]
        shown += ["..."] if self.count > len(shown) else []
        return (
            f"{self.subject}: {self.problem} in {counted(self.count, 'row')}\n"
            f"      {'; '.join(shown)}\n      {self.mend}"
        )
