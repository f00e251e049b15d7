"""The options by which a rehearsal is given every site's rows."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalrff.cli.progress import show_progress
from causalrff.common.errors import InputError

if TYPE_CHECKING:
    from causalrff.simulation.sources import Sources

SiteOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=FILE", help="A site and its data; repeat it.")
]
DataOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="One file with every site's rows.")
]
SiteColumnOption = Annotated[
    str | None, typer.Option(metavar="COL", help="The column of --data that names the site.")
]
MappingOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME=FILE", help="A site's mapping.toml.")
]
PolicyOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A policy.toml that every site applies.")
]


def chosen_sources(
    site: list[str] | None, data: Path | None, site_column: str | None, mapping: list[str] | None
) -> "Sources":
    """The rows that the options `site`, `data`, `site_column` and `mapping` name."""
    from causalrff.simulation.sources import Sources

    mappings = _pairs("--mapping", mapping)
    if site and data is None and site_column is None:
        return Sources.of_sites(_pairs("--site", site), mappings)
    if not site and data is not None and site_column is not None:
        with show_progress():
            return Sources.of_column(data, site_column, mappings)
    raise InputError("give either --site NAME=FILE for each site, or --data and --site-column.")


def chosen_codes(codes: list[str] | None) -> Path | dict[str, Path] | None:
    """The one file, or each site's, that the option `codes` names."""
    if codes and len(codes) == 1 and (Path(codes[0]).is_file() or "=" not in codes[0]):
        return Path(codes[0])
    return _pairs("--codes", codes) or None


def _pairs(option: str, values: list[str] | None) -> dict[str, Path]:
    pairs = {}
    for value in values or []:
        name, _, path = value.partition("=")
        # A name may hold "=" too, so the first cut that leaves a file is the one meant.
        for cut in (at for at, letter in enumerate(value) if letter == "="):
            if Path(value[cut + 1 :]).is_file():
                name, path = value[:cut], value[cut + 1 :]
                break
        if not name or not path:
            raise InputError(f"{option} {value!r} is not NAME=FILE. Write it as {option} uk=FILE.")
        if name in pairs:
            raise InputError(f"{option} names {name!r} twice. Give each site once.")
        pairs[name] = Path(path)
    return pairs
