"""Predictions for a site that was not in the study."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from causalrff.common.errors import InputError
from causalrff.common.estimands.meta_analysis import expected_tau2
from causalrff.common.results.model import Model
from tests.server.pipeline.studies import plan, run, site

RELEASED = Path(__file__).parents[2] / "released/format1/results/continuous/model.npz"
PATIENTS = site(9, 50).covariates


@pytest.fixture(scope="module")
def unlike():
    cohorts = {name: site(at, effect=at) for at, name in enumerate("abc")}
    return run(plan(), cohorts).model


def test_the_interval_holds_every_site_s_effect_where_sites_differ(unlike):
    found = Model.from_bytes(unlike.to_bytes(), "model").predict(PATIENTS, None)
    assert found.effect.mean() == pytest.approx(1, abs=0.25)
    assert np.all((found.effect_low < 0) & (found.effect_high > 2))
    alike = run(plan(), {name: site(at) for at, name in enumerate("abc")}).model
    narrow, own = alike.predict(PATIENTS, None), alike.predict(PATIENTS, "a")
    widths = [np.mean(each.effect_high - each.effect_low) for each in (own, narrow, found)]
    assert widths[0] < widths[1] < widths[2] / 2


def test_the_command_and_python_agree_without_a_site(unlike, tmp_path, cli):
    frame = pl.DataFrame({"age": [50, 70], "smoker": [0, 1], "stage": "II", "weight": 80})
    frame.write_csv(tmp_path / "in.csv")
    (tmp_path / "model.npz").write_bytes(unlike.to_bytes())
    cli("predict", tmp_path / "model.npz", tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    written = pl.read_csv(tmp_path / "out.csv")
    assert written["effect"].to_list() == pytest.approx(unlike.effect(frame), rel=1e-5)
    high = unlike.effect_interval(frame)[1]
    assert written["effect_high"].to_list() == pytest.approx(high, rel=1e-5)


def test_a_model_that_cannot_says_why(unlike):
    models = {
        "own copy": unlike.for_site("a"),
        "release 0.1.0": Model.read(RELEASED),
        "had one site": run(plan(), {"a": site(0, 100)}).model,
    }
    for why, model in models.items():
        with pytest.raises(InputError, match=f"{why}.*--site"):
            model.predict(PATIENTS, None)


def test_tau2_is_the_posterior_mean_that_sampling_gives():
    random, values, variances = np.random.default_rng(0), np.array([0, 0.5, 0.7]), np.full(3, 0.04)
    tau, mean = np.abs(random.normal(0, 0.3, 400_000)), random.uniform(-3, 4, 400_000)
    total = variances + tau[:, None] ** 2
    likelihood = np.prod(np.exp(-((values - mean[:, None]) ** 2) / total / 2) / total**0.5, axis=1)
    sampled = np.average(tau**2, weights=likelihood)
    assert expected_tau2(values, variances, 0.3) == pytest.approx(sampled, rel=0.02)
