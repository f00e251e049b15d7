"""Where a simulation's sites get their codes: a table each, or one table for all of them."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from causalrff.common.data import Source
from causalrff.common.data.code_list import CodeCells, CodeList, code_fields
from causalrff.common.data.labels import plain_code
from causalrff.common.data.opening import path_of
from causalrff.common.errors import InputError, writing
from causalrff.common.names import fold, listed, quoted
from causalrff.common.study.plan import Study

CodeSource = Source | Mapping[str, Source]
_BEYOND_CHANCE = 20  # patients with a code, at the other sites' rate


@dataclass
class CodeSources:
    """What a user has `given`, for sites with these `mappings`.

    One table for all may say each row's site in a `site_column`.
    """

    given: Source | dict[str, Source]
    mappings: Mapping[str, Path | None]  # by every site's name
    site_column: str
    unmatched: int = 0  # after reading one table for all: its ids that are no site's patients
    _parts: dict[str, Source] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.given, dict) and (odd := self.given.keys() ^ self.mappings.keys()):
            raise InputError(
                f"the codes and the sites do not match, at {listed(sorted(odd))}. Give one table "
                "of codes for all the sites, or one for each."
            )

    def lists(self, study: Study, ids: Callable[[], dict[str, pl.Series]]) -> dict[str, CodeList]:
        """Each site's codes for a `study`. `ids` gives those of each site's patients."""
        return {
            site: CodeList.read(source, study, self.mappings[site], _title(site))
            for site, source in self._by_site(study, ids).items()
        }

    def files(
        self, folder: Path, study: Study, ids: Callable[[], dict[str, pl.Series]]
    ) -> dict[str, Path]:
        """As `lists` for a `study` and `ids`, as files. Any that is new is put in `folder`."""
        files = {}
        for number, (site, source) in enumerate(self._by_site(study, ids).items(), 1):
            files[site] = path_of(source) or folder / f"codes-{number}.parquet"
            if not path_of(source):
                cells = CodeCells.read(source, study, self.mappings[site], _title(site))
                # Through memory, because polars turns a failed write into an error of its own.
                self._named(cells.rows, study, site).write_parquet(packed := io.BytesIO())
                with writing(files[site]):
                    files[site].write_bytes(packed.getbuffer())
        return files

    def _by_site(self, study: Study, ids: Callable[[], dict[str, pl.Series]]) -> dict[str, Source]:
        if isinstance(self.given, dict):
            return self.given
        self._parts = self._parts or self._split(self.given, study, ids())
        return self._parts

    def _split(self, source: Source, study: Study, ids: dict[str, pl.Series]) -> dict[str, Source]:
        # The table has the column names of the sites' mapping, if they all have the same.
        mapping, *others = set(self.mappings.values())
        cells = CodeCells.read(source, study, None if others else mapping, site=self.site_column)
        patients = pl.concat(
            own.unique().to_frame("id").with_columns(site=pl.lit(site)) for site, own in ids.items()
        ).filter(pl.col("id") != "")
        cells.unmatched(patients["id"])
        rows, keys = cells.rows, ["id"]
        if "site" in rows.columns:
            sites = {fold(site): site for site in ids}
            named = {cell: sites.get(fold(plain_code(cell)), "") for cell in rows["site"].unique()}
            rows, keys = rows.with_columns(pl.col("site").replace(named)), ["id", "site"]
        elif len(twice := patients.filter(pl.col("id").is_duplicated())["id"].sort()):
            raise cells.table.error(
                f"is for all the sites, but two of them have the id {quoted(twice[0])}. Add the "
                f"column {quoted(self.site_column)} to it, or give each site its own, as in "
                "--codes NAME=FILE."
            )
        self.unmatched = rows.select(keys).unique().join(patients, on=keys, how="anti").height
        # Every patient has a row, so that no site's table is empty.
        parts = patients.join(rows, on=keys, how="left").partition_by("site", as_dict=True)
        if missed := _missed({site: parts[site,] for site in ids}):
            labels = cells.rows.get_column("site", default=pl.Series()).unique().sort()
            raise cells.table.error(
                f"has no code for any patient of {listed(missed, 5)}, so the confounding there "
                "would remain. Add their codes, or leave those patients out."
                + f" Its column {quoted(self.site_column)} is read as each row's site, and has "
                f"{listed(labels, 5)}." * bool(len(labels))
            )
        return {site: self._named(parts[site,], study, site) for site in ids}

    def _named(self, rows: pl.DataFrame, study: Study, site: str) -> pl.DataFrame:
        patient, code = code_fields(study, self.mappings[site])
        return pl.DataFrame({patient.column: rows["id"], code.column: rows["code"]})


def _missed(parts: Mapping[str, pl.DataFrame]) -> list[str]:
    """The sites whose `parts` have no code at all, though they are too large for chance."""
    coded = {site: rows.drop_nulls("code")["id"].n_unique() for site, rows in parts.items()}
    sizes = {site: rows["id"].n_unique() for site, rows in parts.items()}
    share = sum(coded.values()) / (sum(sizes[site] for site in parts if coded[site]) or 1) or 1
    return [site for site in parts if not coded[site] and share * sizes[site] >= _BEYOND_CHANCE]


def _title(site: str) -> str:
    return f"the codes of site {quoted(site)}"
