"""The one reader of patients' tables, for sites, simulations and predictions.

polars is imported when a table is first read, since the coordinator never reads one.
"""

from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from causalrff.common.records import Array
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import Study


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
