"""Covariates as plain numeric columns, without ranks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from causalrff.common.records import Array, Record, expect, expect_shape
from causalrff.common.study.plan import Study


@dataclass(frozen=True)
class Column:
    """A continuous or binary covariate, one level of a categorical one, or a covariate's gaps."""

    covariate: str
    position: int  # of the covariate, in the study's order
    kind: Literal["continuous", "binary", "level", "missing"]
    level: int = 0


def encoded_columns(study: Study) -> list[Column]:
    """Every covariate's values, the first level left out; then every covariate's gaps."""
    columns = []
    for position, (name, covariate) in enumerate(study.covariates.items()):
        if covariate.type == "categorical":
            levels = range(1, len(covariate.levels))
            columns += [Column(name, position, "level", level) for level in levels]
        else:
            columns.append(Column(name, position, covariate.type))
    return columns + [Column(name, at, "missing") for at, name in enumerate(study.covariates)]


def encode(columns: list[Column], covariates: Array) -> Array:
    """(rows, columns) from a cohort's covariates. A gap stays NaN, except in its own indicator."""
    values = covariates[:, [column.position for column in columns]]
    for index, column in enumerate(columns):
        if column.kind == "missing":
            values[:, index] = np.isnan(values[:, index])
        elif column.kind == "level":
            found = values[:, index]
            values[:, index] = np.where(np.isnan(found), np.nan, found == column.level)
    return values


@dataclass(frozen=True, eq=False)
class Scaling(Record):
    """From covariates to a head's inputs u, which have mean zero and a total variance of one."""

    kept: Array  # (inputs,), the encoded columns that vary
    centre: Array  # (inputs,)
    scale: Array  # (inputs,)
    outcome_mean: Array  # ()
    outcome_sd: Array  # ()
    treated_share: Array  # (), over the sites that have both arms

    @property
    def size(self) -> int:
        return len(self.kept)

    def columns(self, study: Study) -> list[Column]:
        """Those of the `study`'s encoded columns that are kept."""
        every = encoded_columns(study)
        return [every[index] for index in self.kept]

    def inputs(self, study: Study, covariates: Array) -> Array:
        """(rows, inputs). A gap takes the pooled mean."""
        values: Array = (encode(self.columns(study), covariates) - self.centre) / self.scale
        values[np.isnan(values)] = 0
        return values

    def are_outside(self, study: Study, covariates: Array) -> Array:
        """(rows,): which `covariates` pass a bound of the `study`, or lie far off if it has none.

        The scale is at least a standard deviation, and no range was kept.
        """
        outside = np.zeros(len(covariates), bool)
        for column, centre, scale in zip(self.columns(study), self.centre, self.scale, strict=True):
            if column.kind == "continuous":
                declared, values = (
                    study.covariates[column.covariate],
                    covariates[:, column.position],
                )
                low = centre - 3 * scale if declared.min is None else declared.min
                high = centre + 3 * scale if declared.max is None else declared.max
                outside |= (values < low) | (values > high)
        return outside

    def check(self, study: Study) -> None:
        # Counted without building the columns, since every request is checked.
        available = sum(max(2, len(covariate.levels)) for covariate in study.covariates.values())
        expect_shape("kept", self.kept, range(1, available + 1))
        expect(self.kept.dtype.kind == "i", "kept is not whole")
        expect(np.all((self.kept >= 0) & (self.kept < available)), "kept is out of range")
        for name in ("centre", "scale"):
            expect_shape(name, getattr(self, name), self.size)
        for name in ("outcome_mean", "outcome_sd", "treated_share"):
            expect_shape(name, getattr(self, name))
        expect(np.all(self.scale > 0) and self.outcome_sd > 0, "a scale is not positive")
        rates = [self.treated_share, *[self.outcome_mean] * study.outcome.kind.is_risk]
        expect(all(0 < rate < 1 for rate in rates), "a share is out of range")


def proxy_mask(study: Study, columns: list[Column]) -> Array:
    """Which of the `columns` come from a covariate that the `study` takes for a proxy."""
    return np.array([study.covariates[column.covariate].role == "proxy" for column in columns])
