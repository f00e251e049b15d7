"""A table's faults, gathered so that one message lists them all.

The message quotes cells, so it is for the site's own screen only.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import polars as pl

from causalrff.common.data.table import EMPTY, LINE, RAGGED, Table, plain
from causalrff.common.errors import InputError
from causalrff.common.names import counted, quoted

_EXAMPLES = 5
_ENCODING_MEND = (
    'save it as UTF-8, or name its encoding at the top of the mapping (encoding = "cp1250").'
)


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
        if not where.any():
            return
        self.count += int(where.sum())
        first = where.arg_true().head(_EXAMPLES - len(self.examples))
        self.examples += zip(lines[first], cells[first].cast(pl.String).fill_null(""), strict=True)

    def text(self, place: str) -> str:
        shown = [f"{place} {line}: {self.describe(cell)}" for line, cell in self.examples]
        shown += ["..."] if self.count > len(shown) else []
        return (
            f"{self.subject}: {self.problem} in {counted(self.count, 'row')}\n"
            f"      {'; '.join(shown)}\n      {self.mend}"
        )


def raise_faults(table: Table, general: Iterable[str], faults: Iterable[Fault] = ()) -> None:
    found = [*general, *(fault.text(table.place) for fault in faults if fault.count)]
    if not (found := list(dict.fromkeys(found))):
        return
    message = f"{table.name} has {counted(len(found), 'fault')}:"
    message += "".join(f"\n  - {text}" for text in found)
    raise InputError(with_encoding_note(table, message))


def with_encoding_note(table: Table, message: str) -> str:
    if table.code_page and not message.isascii():
        return f"{message}\n{code_page_note(table)}"
    if "\N{REPLACEMENT CHARACTER}" in message:
        return f"{message}\nSome of its letters could not be read. To mend that, {_ENCODING_MEND}"
    return message


def code_page_note(table: Table) -> str:
    return (
        f"The file is not Unicode, and was read as {table.code_page}. If its accents look wrong, "
        + _ENCODING_MEND
    )


class PatientRows:
    """A table's batches without their empty and ragged rows, and what was wrong with its shape."""

    def __init__(self, table: Table) -> None:
        self._table, self._any = table, False
        self.ragged = Fault(
            "ragged rows",
            f"a number of cells other than the header's {len(table.header)}",
            "Quote any cell that holds the separator, fill short rows, and remove any totals.",
            lambda count: counted(int(count), "cell"),
        )

    def batches(self, positions: Iterable[int], keep_empty: bool = False) -> Iterator[pl.DataFrame]:
        for batch in self._table.batches(sorted(set(positions))):
            if EMPTY in batch.columns and not keep_empty and batch[EMPTY].any():
                batch = batch.filter(~pl.col(EMPTY))
            self._any |= batch.height > 0
            if RAGGED in batch.columns and batch[RAGGED].count():
                self.ragged.add(batch[RAGGED].is_not_null(), batch[LINE], batch[RAGGED])
                batch = batch.filter(pl.col(RAGGED).is_null())
            if batch.height:
                yield pl.DataFrame(map(plain, batch))

    def emptiness(self) -> list[str]:
        return (
            [] if self._any else ["it is empty below the header. Export it again, with its rows."]
        )
