"""Undeclared codes for unknown never pass for values, however many rows have them."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

import causalrff
from tests.server.pipeline.studies import warnings

PLAN = """name = "codes"
confounding = "measured"
treatment = { column = "w" }
outcome = { column = "y", type = "continuous" }
covariates = { x = { type = "continuous" }, other = { type = "continuous" } }
model = { frequencies = 8 }
"""


@pytest.fixture
def simulate(tmp_path):
    def simulate(frame, sites=2):
        (plan := tmp_path / "study.toml").write_text(PLAN)
        return causalrff.simulate(plan, {f"s{at}": frame[at::sites] for at in range(sites)})

    return simulate


def patients(record=lambda z: z):
    random = np.random.default_rng(0)
    z, other, noise = random.standard_normal((3, 800))
    w = 1 * (random.random(800) < expit(z))
    y = 20 + 3 * z + w + noise
    return pl.DataFrame({"x": record(z), "other": other, "w": w, "y": y, "at": range(800)})


def with_value(frame, column, value, where):
    return frame.with_columns(pl.when(where).then(value).otherwise(column).alias(column))


@pytest.mark.parametrize(
    ("record", "code", "rows"),
    [
        (lambda z: 27 + 4 * z, -9, 160),
        (lambda z: 60 + 12 * z, -1, 160),
        (lambda z: np.clip(np.rint(2 + z), 0, 4), 9, 160),
        (lambda z: 20 * np.exp(z / 2), 999, 160),
        (lambda z: 60 + 10 * z, 999, 440),
    ],
)
def test_a_code_in_a_confounder_gives_what_a_blank_gives(simulate, record, code, rows):
    blank, coded = (
        simulate(with_value(patients(record), "x", value, pl.col("at") < rows))
        for value in (None, code)
    )
    assert coded.effects == blank.effects
    assert '"x"' in warnings(coded)["stray_values"] and "stray_values" not in warnings(blank)


@pytest.mark.parametrize(
    ("code", "where"),
    [(-9, pl.col("at") == 0), (99, pl.col("at") % 10 < 6), (999, pl.col("at") % 2 == 1)],
    ids=["one row", "most rows", "a whole site"],
)
def test_a_code_in_the_outcome_stops_the_run(simulate, code, where):
    with pytest.raises(causalrff.InputError, match=rf"missing = \[{code}\]"):
        simulate(with_value(patients(), "y", code, where))


def test_the_answer_says_when_some_patients_are_never_treated(simulate):
    frame = patients()
    assert "hardly anyone" not in repr(simulate(frame))
    assert "hardly anyone" in repr(simulate(with_value(frame, "w", 0, pl.col("other") > 0.8)))
