"""A table with the most covariates has over 1,000 columns, where polars changes its ways."""

import numpy as np
import polars as pl
import pytest

from causalrff.common.data import read_cohort
from causalrff.common.study import limits
from causalrff.common.study.plan import Study


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_every_column_is_read(tmp_path, form):
    names = [f"x{at:04}" for at in range(limits.MAX_COVARIATES)]
    values = np.random.default_rng(0).normal(size=(4, len(names)))
    rows = pl.DataFrame(values, names, orient="row")
    rows = rows.with_columns(w=pl.Series([0, 1, 0, 1]), y=pl.Series([1.5, 2, 3, 4]))
    getattr(rows, f"write_{form}")(path := tmp_path / f"wide.{form}")
    plan = {
        "name": "wide",
        "confounding": "measured",
        "treatment": {"column": "w"},
        "outcome": {"column": "y", "type": "continuous"},
        "covariates": {name: {"type": "continuous"} for name in names},
    }
    assert np.allclose(read_cohort(path, Study.model_validate(plan)).covariates, values)
