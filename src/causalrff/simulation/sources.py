"""Where a simulation's sites get their rows: a table each, or one table with a site column."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
import polars as pl

from causalrff.common.data import Source
from causalrff.common.data.code_list import CodeList
from causalrff.common.data.extract import read_cells, write_cells
from causalrff.common.data.opening import path_of
from causalrff.common.data.reader import Reader, SiteLines
from causalrff.common.data.site_column import SiteColumn
from causalrff.common.data.table import LINE
from causalrff.common.errors import InputError
from causalrff.common.names import counted, did_you_mean, listed, quoted, repeated
from causalrff.common.results import Caution
from causalrff.common.study import limits
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study
from causalrff.common.study.tables import check_name
from causalrff.simulation.code_sources import CodeSource, CodeSources

Mappings = Mapping[str, Path | str]
SiteFiles = dict[str, tuple[Path, Path | None]]
T = TypeVar("T")


class Sources(ABC):
    """The rows of a simulation's sites, and their mappings."""

    def __init__(self, names: list[str], mappings: Mappings | None) -> None:
        _check_names(names)
        self.names = tuple(sorted(names))
        self.codes: CodeSources | None = None
        self._mappings = {}
        for name, path in _by_site({} if mappings is None else mappings, "mappings").items():
            if not isinstance(path, str | PathLike):
                raise InputError(f"the mapping for {quoted(name)} is not a path. Name a TOML file.")
            self._mappings[name] = Path(path)
        for name in sorted(self._mappings.keys() - set(names)):
            hint = did_you_mean(name, names) or f" The sites are {listed(self.names)}."
            raise InputError(f"there is a mapping for {quoted(name)}, but no such site.{hint}")

    @staticmethod
    def of_sites(sites: Mapping[str, Source], mappings: Mappings | None = None) -> "Sources":
        """From a table for each of `sites`. Both it and `mappings` go by the name of the site."""
        return _TableEach(_by_site(sites, "sites"), mappings)

    @staticmethod
    def of_column(source: Source, site_column: str, mappings: Mappings | None = None) -> "Sources":
        """From one table, `source`, whose `site_column` has the names that `mappings` go by."""
        return _OneTable(source, site_column, mappings)

    def with_codes(self, codes: CodeSource | None, site_column: str | None = None) -> Self:
        """With any `codes`: a table by each site's name, or one, perhaps with a `site_column`."""
        if codes is not None:
            given = _by_site(codes, "codes") if isinstance(codes, Mapping) else codes
            mappings = {name: self._mappings.get(name) for name in self.names}
            self.codes = CodeSources(given, mappings, site_column or "site")
        return self

    def code_files(self, folder: Path, study: Study) -> dict[str, Path]:
        """As `files` in a `folder`, for any codes of the `study`."""
        return self.codes.files(folder, study, partial(self._ids, study)) if self.codes else {}

    def _code_lists(self, study: Study) -> dict[str, CodeList]:
        return self.codes.lists(study, partial(self._ids, study)) if self.codes else {}

    @abstractmethod
    def _ids(self, study: Study) -> dict[str, pl.Series]:
        """Those of all the rows of each site, for `study`."""

    @abstractmethod
    def cohorts(self, study: Study) -> dict[str, Cohort]:
        """Every site's cohort for `study`, or an error that lists every site's faults."""

    @abstractmethod
    def files(self, folder: Path, study: Study) -> SiteFiles:
        """A data file and a mapping for each site's own process, from which to read `study`.

        What is not already a file of its own is checked, and then written to `folder`.
        """

    def without_empty_sites(self, study: Study) -> tuple["Sources", dict[str, int]]:
        """The sites that keep a row under `study`, and how many rows each of the others has.

        A site that the user named is never left out: if it keeps no row, the study is refused.
        """
        return self, {}

    def _file_for(self, folder: Path, name: str) -> Path:
        # By number, because a site's name is a user's text and not a path.
        return folder / f"site-{self.names.index(name) + 1}.parquet"


def _by_site(given: Mapping[str, T], what: str) -> dict[str, T]:
    """Hospitals often go by number, as in `dict(list(frame.groupby("hospital")))`."""
    if not isinstance(given, Mapping):
        raise InputError(
            f"{what} is a {type(given).__name__}. "
            'Give a dict with an entry for each site, as in {"uk": ..., "italy": ...}.'
        )
    for name in given:
        if not isinstance(name, str | Integral):
            raise InputError(f"{what}: the site name {name!r} is neither text nor a whole number.")
    if twice := repeated(map(str, given)):
        raise InputError(f"two sites are named {listed(twice)}, but for letter case. Rename one.")
    return {str(name): value for name, value in given.items()}


def _check_names(names: list[str]) -> None:
    if not 1 <= len(names) <= limits.MAX_SITES:
        raise InputError(f"there are {len(names):,} sites. Give 1 to {limits.MAX_SITES:,}.")
    for name in names:
        try:
            check_name(name)
        except ValueError as error:
            raise InputError(f"a site's name: {error}") from None


class _TableEach(Sources):
    def __init__(self, sites: Mapping[str, Source], mappings: Mappings | None) -> None:
        super().__init__(list(sites), mappings)
        self._sites = sites
        readers: dict[tuple[Path, Path | None], str] = {}
        for name in self.names:
            if path := path_of(sites[name]):
                # Mappings can pick different sheets of one workbook.
                first = readers.setdefault((path.absolute(), self._mappings.get(name)), name)
                if first != name:
                    raise InputError(
                        f"{path} is the file of both {quoted(first)} and {quoted(name)}, so its "
                        "patients would count twice. Give each site its own file, or split this "
                        "one with --data and --site-column."
                    )

    def _reader(self, name: str, study: Study) -> Reader:
        title = f"the data frame of site {quoted(name)}"
        return Reader.for_cohort(self._sites[name], study, self._mappings.get(name), title, name)

    def _ids(self, study: Study) -> dict[str, pl.Series]:
        return {name: self._reader(name, study).ids["id"] for name in self.names}

    def cohorts(self, study: Study) -> dict[str, Cohort]:
        cohorts, faults, codes = {}, [], self._code_lists(study)
        for name in self.names:
            try:
                cohorts[name] = self._reader(name, study).cohort(codes.pop(name, None))
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError("\n".join(dict.fromkeys(faults)))
        return cohorts

    def files(self, folder: Path, study: Study) -> SiteFiles:
        files = {}
        for name in self.names:
            path = path_of(self._sites[name])
            if path is None:
                reader, path = self._reader(name, study), self._file_for(folder, name)
                reader.cohort()
                write_cells(read_cells(reader), reader, path)
            files[name] = path, self._mappings.get(name)
        return files


class _OneTable(Sources):
    def __init__(self, source: Source, site_column: str, mappings: Mappings | None) -> None:
        self._source, self._column = source, SiteColumn.read(source, site_column)
        super().__init__(list(self._column.names), mappings)

    def _passes(self, study: Study) -> list[tuple[Reader, SiteLines]]:
        """A reader for each mapping, with the lines of the sites that share it."""
        self._column.check(study.sites)
        lines, sites = self._column.lines, self._column.sites
        # A target site reads fewer columns, so it has a pass of its own.
        ways = [(self._mappings.get(n), n if n == study.target else None) for n in self.names]
        passes = []
        for path, site in dict.fromkeys(ways):
            own = np.array([other == (path, site) for other in ways])[sites]
            reader = Reader.for_cohort(self._source, study, path, site=site)
            passes.append((reader, SiteLines(lines[own], sites[own])))
        return passes

    def _ids(self, study: Study) -> dict[str, pl.Series]:
        return {
            self.names[site]: reader.ids_at(only.lines[only.sites == site])
            for reader, only in self._passes(study)
            for site in np.unique(only.sites)
        }

    def cohorts(self, study: Study) -> dict[str, Cohort]:
        codes = {self.names.index(name): each for name, each in self._code_lists(study).items()}
        passes = (reader.cohorts(only, codes) for reader, only in self._passes(study))
        found = {site: cohort for cohorts in passes for site, cohort in cohorts.items()}
        return {name: found[site] for site, name in enumerate(self.names)}

    def files(self, folder: Path, study: Study) -> SiteFiles:
        for reader, only in self._passes(study):
            for _ in reader.rows(only):
                pass
            owners = pl.DataFrame({LINE: only.lines, "site": only.sites})
            cells = read_cells(reader).join(owners, on=LINE, maintain_order="left")
            for (site,), own in cells.partition_by("site", as_dict=True).items():
                write_cells(own, reader, self._file_for(folder, self.names[site]))
        return {n: (self._file_for(folder, n), self._mappings.get(n)) for n in self.names}

    def without_empty_sites(self, study: Study) -> tuple[Sources, dict[str, int]]:
        cohorts = self.cohorts(study)
        empty = {name: sum(c.excluded) for name, c in cohorts.items() if not len(c.outcome)}
        if len(empty) == len(cohorts):
            raise InputError(
                f"{self._column.table.name}: no row is eligible and has a treatment and an "
                "outcome. `causalrff site check` counts the reasons."
            )
        kept = {name: cohort for name, cohort in cohorts.items() if name not in empty}
        return _AlreadyRead(self, study, kept), empty


class _AlreadyRead(Sources):
    """Some of a table's sites, for the one study that they were read for."""

    def __init__(self, whole: Sources, study: Study, cohorts: dict[str, Cohort]) -> None:
        super().__init__(list(cohorts), None)
        self._whole, self._study, self._cohorts = whole, study, cohorts
        self.codes = whole.codes

    def _ids(self, study: Study) -> dict[str, pl.Series]:
        return self._whole._ids(self._study)

    def cohorts(self, study: Study) -> dict[str, Cohort]:
        return self._cohorts

    def files(self, folder: Path, study: Study) -> SiteFiles:
        files = self._whole.files(folder, self._study)
        return {name: files[name] for name in self.names}


def empty_site_warning(empty: Mapping[str, int], counts_shown: bool) -> Caution:
    """The warning for the sites in `empty`, with the rows that each had if `counts_shown`."""
    sites = [
        quoted(name) + f" ({counted(rows, 'row')})" * counts_shown for name, rows in empty.items()
    ]
    return Caution(
        code="empty_site",
        message="These sites have no eligible patient whom the study can use, so they "
        f"are in no estimate or table: {', '.join(sites)}.",
    )
