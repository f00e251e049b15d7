"""The one reader of patients' tables, for sites, simulations and predictions.

polars is imported when a table is first read, since the coordinator never reads one.
"""

from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from causalrff.common.errors import InputError
from causalrff.common.records import Array
from causalrff.common.study.code_table import CodeTable
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study

if TYPE_CHECKING:
    from causalrff.common.data.database import DatabaseQuery


class Frame(Protocol):
    """A pandas or polars data frame."""

    @property
    def columns(self) -> Any: ...


Source = str | PathLike[str] | Frame


def read_cohort(source: Source, study: Study, mapping: Path | None = None) -> Cohort:
    """The rows of `source` that `study` keeps, by `mapping`. An `InputError` lists every fault."""
    from causalrff.common.data.reader import Reader

    return Reader.for_cohort(source, study, mapping).cohort()


def read_covariates(source: Source, study: Study, mapping: Path | None = None) -> Array:
    """The covariates of `study` in every row of `source`, by `mapping`, encoded as in `Cohort`."""
    from causalrff.common.data.reader import Reader

    return Reader.for_covariates(source, study, mapping).covariates()


def read_code_table(source: Source, codes: Source, study: Study, mapping: Path | None) -> CodeTable:
    """The `codes` for a `study` of every row of `source`, by `mapping`."""
    from causalrff.common.data.reader import Reader

    return Reader.for_covariates(source, study, mapping).code_table(codes, mapping)


def read_query(uri: str, file: Path, folder: Path = Path()) -> "DatabaseQuery":
    """The query in `file`, for the database at `uri`. Relative paths start at `folder`."""
    require_extra("database", "sqlalchemy", "a database")
    from causalrff.common.data.database import DatabaseQuery

    return DatabaseQuery.read(uri, file, folder)


def sas_catalog(path: Path) -> Path | None:
    """The file that holds the value labels of the SAS table at `path`, if there is one."""
    names = [path.stem, "formats"] if path.suffix.lower() == ".sas7bdat" else []
    return next(filter(Path.is_file, (path.with_name(f"{n}.sas7bcat") for n in names)), None)


def require_extra(extra: str, module: str, source: str) -> None:
    """Refuse `source` unless `module`, which the package's `extra` brings, is installed."""
    if find_spec(module) is None:
        raise InputError(f"{source} needs {module}. Run: pip install 'causalrff[{extra}]'")
