"""The long table of patient id and code, and how it is joined to the patients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from causalrff.common.data import Source
from causalrff.common.data.faults import Fault
from causalrff.common.data.fields import Field, Role, read_mapping, with_mapping
from causalrff.common.data.identifiers import DATE_SHAPE
from causalrff.common.data.identities import id_text
from causalrff.common.data.labels import MISSING_WORDS, is_missing_word, plain_code
from causalrff.common.data.mapping import SiteMapping
from causalrff.common.data.opening import open_table
from causalrff.common.data.table import LINE, UNCALCULATED, Table
from causalrff.common.errors import InputError
from causalrff.common.names import counted, did_you_mean, listed, quoted, tidy
from causalrff.common.study import limits
from causalrff.common.study.code_table import CodeTable
from causalrff.common.study.plan import Study
from causalrff.common.study.tables import check_name


def code_fields(study: Study, mapping: Path | None) -> list[Field]:
    """The id and the code of a `study`, by a `mapping`."""
    assert study.id and study.codes
    fields = [Field(study.id, Role.ID), Field(study.codes.column, Role.ID)]
    return with_mapping(fields, read_mapping(mapping, study))


@dataclass(frozen=True, eq=False)
class CodeCells:
    """A table of codes as text. Its `rows` have a `LINE`, `id`, `code` and perhaps `site`."""

    table: Table
    rows: pl.DataFrame

    @classmethod
    def read(
        cls,
        source: Source,
        study: Study,
        mapping: Path | None,
        name: str = "the data frame of codes",
        site: str | None = None,
    ) -> Self:
        """Those in `source` for a `study`, by a `mapping`. Messages call a frame `name`.

        The column `site` is read too, if the table has it.
        """
        fields = code_fields(study, mapping)
        form = SiteMapping.model_construct(encoding=read_mapping(mapping, study).encoding)
        table = open_table(source, [each.column for each in fields], form, name)
        places = dict(zip(("id", "code"), _locate(table, *fields), strict=True))
        if site and table.positions(site):
            places["site"] = table.position(site)
        rows = pl.concat(
            batch.select(LINE, **{key: _text(batch[str(at)]) for key, at in places.items()})
            for batch in table.rows(places.values())
        )
        rows = rows.with_columns(id=id_text(rows["id"]))
        table.raise_faults(_faults(fields, rows))
        _check_form(table, rows, None if table.positions(fields[1].column) else places["code"])
        return cls(table, rows)

    def unmatched(self, everybody: pl.Series) -> int:
        """How many ids have codes, but are not among those of `everybody` in the patients' table.

        Raises `InputError` where they show that the two tables do not belong together.
        """
        own = self.rows["id"].unique().sort()
        strangers = own.filter(~own.is_in(everybody.implode()))
        if len(strangers) == len(own) > 0:
            raise self.table.error(
                f"has no id that is in the table of patients. It has {listed(own, 3)}, and that "
                f"has {listed(everybody.sort().head(3), 3)}. Export both with the same ids, as "
                "text."
            )
        without = everybody.filter(~everybody.is_in(own.implode()))
        alike = strangers.filter(_loosely(strangers).is_in(_loosely(without).implode()))
        if len(alike):
            raise self.table.error(
                f"has {counted(len(alike), 'id')}, such as {quoted(alike[0])}, that the table of "
                "patients has only with other leading zeros or letter case. Export both with the "
                "same ids, as text."
            )
        return len(strangers)


@dataclass(frozen=True, eq=False)
class CodeList:
    """The `cells` of a table, whose codes are those of the `study`, or null for none."""

    cells: CodeCells
    study: Study

    @classmethod
    def read(
        cls,
        source: Source,
        study: Study,
        mapping: Path | None = None,
        name: str = "the data frame of codes",
    ) -> Self:
        """The codes in `source` for a `study`, by a `mapping`. Messages call a frame `name`."""
        cells, own = CodeCells.read(source, study, mapping, name), code_fields(study, mapping)[1]
        meant = dict.fromkeys(own.mapping.missing, "") | own.mapping.values
        read = {cell: tidy(meant.get(tidy(cell), cell)) for cell in cells.rows["code"].unique()}
        known = {cell: None if is_missing_word(code) else code for cell, code in read.items()}
        codes = cells.rows["code"].replace_strict(known, return_dtype=pl.String)
        return cls(replace(cells, rows=cells.rows.with_columns(code=codes)), study)

    def of_patients(self, ids: pl.Series, unmatched: int = 0) -> CodeTable:
        """The codes that the plan allows, for rows with these `ids`. The others are `unmatched`."""
        from scipy.sparse import csr_array  # slow to load, and most studies have no codes

        settings = self.study.codes
        assert settings
        allowed = ~pl.col("code").is_in(settings.exclude)
        if settings.vocabulary:
            allowed &= pl.col("code").is_in(settings.vocabulary)
        patients = ids.to_frame("id").with_row_index("row")
        pairs = self.cells.rows.filter(allowed).join(patients, on="id")
        names = sorted(pairs["code"].unique())
        at = pairs["code"].cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)
        places = at, pairs["row"].to_numpy().astype(np.int32)
        has = csr_array((np.ones(len(at), bool), places), shape=(len(names) + 1, len(ids)))
        return CodeTable(tuple(names), has, unmatched)


def _locate(table: Table, patient: Field, code: Field) -> list[int]:
    """Of just two columns, it is enough that one has its name."""
    found = [table.positions(field.column) for field in (patient, code)]
    named = [at for at, name in enumerate(table.header) if tidy(name)]
    if len(named) == 2 and any(found) and not all(found):
        other = [at for at in named if [at] not in found]
        found = [each or other for each in found]
    for field, places in zip((patient, code), found, strict=True):
        if len(places) > 1:
            raise table.error(f"has the column {quoted(field.column)} twice. Keep one.")
        if not places:
            hint = did_you_mean(field.column, table.header) or f" It has {listed(table.header)}."
            raise InputError(
                f"{table.name} has no {field.subject}.{hint} Give it a header with "
                f"{listed([patient.column, code.column])}, and a row for each code of each patient."
                + " Or name the codes' column with `column` in [codes]."
                * (field is code)
            )
    return [each[0] for each in found]


def _check_form(table: Table, rows: pl.DataFrame, guessed: int | None) -> None:
    """Refuse `rows` that would adjust for nothing. The codes' column may have been `guessed`."""
    cells = rows["code"].filter(rows["code"] != "").unique().sort()
    if guessed is not None and len(cells) and cells.str.contains(f"^{DATE_SHAPE}$").all():
        raise table.error(
            f"has dates in {quoted(table.header[guessed])}, and no column of codes. Export a row "
            "for each code of each patient."
        )
    if rows["id"].is_unique().all():
        parts = cells.str.extract_all(r"[^;,|\s]+")
        known = parts.list.eval(pl.element().is_in(cells.implode())).list.all()
        if len(lists := cells.filter(known & (parts.list.len() > 1))):
            raise table.error(
                f"has several codes in one cell, such as {quoted(lists[0])}. Export a row for each "
                "code of each patient."
            )


def _text(cells: pl.Series) -> pl.Series:
    """A number that was stored as one has no zeros after its point to keep."""
    text = cells.cast(pl.String).fill_null("")
    if cells.dtype.is_float():
        return text.replace({cell: plain_code(cell) for cell in text.unique()})
    return text


def _loosely(ids: pl.Series) -> pl.Series:
    return ids.str.to_lowercase().str.strip_chars_start("0")


def _is_name(code: str) -> bool:
    try:
        return not code or check_name(code) != UNCALCULATED
    except ValueError:
        return False


def _faults(fields: list[Field], rows: pl.DataFrame) -> Iterator[Fault]:
    nobody = rows["id"].str.to_lowercase().is_in(list(MISSING_WORDS))
    fault = Fault(fields[0].subject, "no patient id", "Give every code one, or remove the rows.")
    fault.add(nobody, rows[LINE], rows["id"])
    yield fault
    fault = Fault(
        fields[1].subject,
        f"a formula, a control character or more than {limits.MAX_NAME_LENGTH} letters",
        "Give each row one code.",
    )
    odd = [cell for cell in rows["code"].unique() if not _is_name(tidy(cell))]
    fault.add(rows["code"].is_in(odd), rows[LINE], rows["code"])
    yield fault
