"""The options that say where a site's rows are: in a file, or in a database."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalrff.common.errors import InputError

if TYPE_CHECKING:
    from causalrff.common.data.database import DatabaseQuery

DatabaseOption = Annotated[
    str | None,
    typer.Option(metavar="URI", help="Instead of a file: postgresql://USER@HOST/NAME, say."),
]
QueryOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="With --database: your own SELECT, a row a patient."),
]
CodesOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="For plans with codes: a table of patient id and code."),
]
CodesQueryOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="With --database, instead of --codes: your SELECT of them."),
]


def chosen_code_source(
    codes: Path | None, database: str | None, query: Path | None
) -> "Path | DatabaseQuery | None":
    """Any file of `codes`, or `query` for them on `database`."""
    from causalrff.common.data import read_query

    if query and (codes or not database):
        raise InputError("give either --codes FILE, or both --database URI and --codes-query FILE.")
    return read_query(database, query) if database and query else codes


def chosen_source(
    file: Path | None, database: str | None, query: Path | None, file_argument: str
) -> "Path | DatabaseQuery":
    """Either `file`, which the command calls `file_argument`, or `query` on `database`."""
    from causalrff.common.data import read_query

    if file and not database and not query:
        return file
    if database and query and not file:
        return read_query(database, query)
    raise InputError(f"give either {file_argument}, or both --database URI and --query FILE.")
