"""Against the stroke trial's answer, a peer on pooled rows, and repeated studies."""

import os

import numpy as np
import polars as pl
import pytest

import causalrff
from benchmarks.stroke import STUDY, stroke_sites
from causalrff.common.models.likelihoods import sigmoid
from tests.server.pipeline.studies import holds, plan, run, site, sites

TRIAL = -0.0125
needs_data = pytest.mark.skipif(
    "CAUSALRFF_DATA" not in os.environ, reason="CAUSALRFF_DATA does not name the public data"
)


@pytest.mark.slow
@needs_data
def test_the_stroke_trial_gives_its_own_answer_more_precisely():
    result = causalrff.simulate(STUDY, stroke_sites())
    crude, adjusted = result.effects["crude"], result.effects["doubly_robust"]
    print(crude, adjusted, sep="\n")
    arms = {name: (arm.events, arm.rows) for name, arm in result.results.arms.items()}
    assert arms == {"treated": (6000, 9720), "control": (6125, 9715)}
    assert (
        len(result.results.sites),
        sum(e.rows for e in result.results.missing_outcomes.values()),
    ) == (36, 150)
    assert adjusted.estimate == pytest.approx(TRIAL, abs=0.005)
    assert adjusted.ci_high - adjusted.ci_low < crude.ci_high - crude.ci_low


def confounded(patients, random):
    """Frail patients are kept more often if they had aspirin, and the others if they had none."""
    age, drowsy = patients["AGE"].cast(pl.Float64), patients["RCONSC"] != "F"
    frailty = (age - 72) / 12 + 1.2 * drowsy + 0.8 * (patients["STYPE"] == "TACS") - 0.5
    kept = sigmoid(np.where(patients["RXASP"] == "Y", 1, -1) * frailty.to_numpy())
    return patients.filter(random.random(len(patients)) < kept)


@pytest.mark.slow
@needs_data
@pytest.mark.long
def test_the_confounded_stroke_trial_gives_the_trials_answer():
    random = np.random.default_rng(0)
    countries = {name: confounded(rows, random) for name, rows in sorted(stroke_sites().items())}
    result = causalrff.simulate(STUDY, {name: c for name, c in countries.items() if len(c)})
    print(*result.effects.values(), sep="\n")
    assert result.effects["crude"].estimate == pytest.approx(0.18, abs=0.03)
    assert holds(result.effects["doubly_robust"], TRIAL)


@pytest.mark.peers
@pytest.mark.parametrize("binary", [False, True])
def test_econml_on_the_pooled_rows_agrees(binary):
    """The peer's models have the true form, so any gap beyond noise would be our fault."""
    from econml.dr import LinearDRLearner
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures, StandardScaler

    cohorts = sites(3, 2000, binary=binary, slope=0.7)
    x, w, y = (
        np.concatenate([getattr(each, key) for each in cohorts.values()])
        for key in ("covariates", "treatment", "outcome")
    )
    regression = LogisticRegression() if binary else LinearRegression()
    peer = LinearDRLearner(
        model_regression=make_pipeline(StandardScaler(), PolynomialFeatures(2), regression),
        model_propensity=make_pipeline(StandardScaler(), LogisticRegression()),
        discrete_outcome=binary,
        min_propensity=0.02,
        cv=5,
        random_state=0,
    )
    theirs = peer.fit(y, w, W=x).ate_inference()
    ours = run(plan(binary, model={}), cohorts).effects["doubly_robust"]
    print(ours, theirs.mean_point, theirs.stderr_mean)
    assert ours.estimate == pytest.approx(theirs.mean_point, abs=0.5 * ours.std_error)
    assert ours.std_error == pytest.approx(theirs.stderr_mean, rel=0.1)


@pytest.mark.slow
@pytest.mark.long
def test_repeated_studies_hold_their_levels():
    """A guard against a gross slip. `make coverage` is the measurement."""
    studies = [
        run(plan(), {name: site([seed, at], 120) for at, name in enumerate("abc")}).results
        for seed in range(200)
    ]
    covered = np.mean([holds(each.effects["doubly_robust"], 1) for each in studies])
    rejected = np.mean([each.heterogeneity.p_value < 0.05 for each in studies])
    print(covered, rejected)
    assert 0.91 <= covered <= 0.99
    assert 0.01 <= rejected <= 0.09
