"""The effect in a target site's population."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import causalrff
from causalrff.api import Result
from causalrff.common.errors import InputError, SiteError
from causalrff.common.privacy.cells import pulled_in
from causalrff.common.queries.base import Unasked
from causalrff.common.queries.census import CENSUS
from causalrff.common.queries.rows import Rows
from causalrff.common.queries.transport.filling import filled
from causalrff.common.queries.transport.population import POPULATION
from causalrff.common.queries.transport.tilt import TILT
from causalrff.report.wording import answer, assumption
from causalrff.simulation.memory import run_cohorts
from tests.server.pipeline.overheard import Overheard
from tests.server.pipeline.studies import (
    AGE,
    SMOKER,
    WEIGHT,
    holds,
    plan,
    run,
    saved,
    site,
    sites,
    warnings,
)

STUDY = """name = "carried"
confounding = "measured"
target = "registry"
treatment = { column = "w", probability = 0.5 }
outcome = { column = "y", type = "continuous" }
covariates.age.type = "continuous"
model.frequencies = 16
"""


def older(years=6, rows=300):
    found = site(7, rows)
    found.covariates[:, AGE] += years - (found.covariates[:, AGE].mean() - 60)
    return replace(found, treatment=0 * found.treatment, outcome=0 * found.outcome)


@pytest.fixture(scope="module")
def heard():
    # The target's name sorts among the others', so its place must not shift theirs.
    return Overheard(plan(target="ab"), sites(slope=2) | {"ab": older()}, min_cell=5).run()


def test_the_primary_estimate_is_the_target_s_and_the_rest_is_as_without_it(heard):
    results, plain = heard.results, run(plan(), sites(slope=2), min_cell=5).results
    found = results.effects[results.primary]
    assert holds(found, 1 + 2 * 0.6) and not holds(found, 1) and found == results.target.effect
    assert holds(results.arms["control"].doubly_robust, 0.6 + 0.15)
    assert results.target.imbalance < 0.05 and results.target.rows == 300
    assert results.target.study_effect == plain.effects["doubly_robust"]
    assert (results.sites, results.baseline) == (plain.sites, plain.baseline)
    assert "among the patients of ab" in answer(results) and "of ab are" in assumption(results)


def test_the_target_sends_one_reply_and_no_other_site_sends_that(heard):
    assert [query for query, name, _ in heard.own if name == "ab"] == ["population"]
    with pytest.raises(SiteError):
        heard.ask(CENSUS, {"ab": Unasked()})
    with pytest.raises(SiteError):
        heard.ask(POPULATION, {"a": heard.requests["population"]["ab"]})


def test_a_few_patients_of_the_target_leave_no_mark_on_its_means(heard):
    cohort, request = older(), heard.requests["population"]["ab"]
    cohort.covariates[:, SMOKER] = 0
    none = POPULATION.compute(Rows(heard.study, cohort, "ab"), request)
    cohort.covariates[:4, SMOKER] = 1
    few = POPULATION.compute(Rows(heard.study, cohort, "ab"), request)
    assert few.means[SMOKER] == pytest.approx(none.means[SMOKER])
    assert np.all(pulled_in(np.r_[np.zeros(50), 1e6], 5) == 0)


def test_five_patients_of_each_arm_share_the_largest_weight_and_a_steep_one_is_refused(heard):
    tilt, rows = heard.requests["tilt"]["a"], Rows(heard.study, site(0, slope=2), "a")
    weights, arm = tilt.weighted(rows, 0)[0], rows.chunk(0).treatment.astype(int)
    assert np.bincount(arm[weights == weights.max()]).min() == 5
    with pytest.raises(SiteError):
        heard.ask(TILT, {"a": replace(tilt, slopes=10 * tilt.slopes)})


def test_a_target_that_is_far_off_or_lacks_a_covariate_is_named(tmp_path):
    far = older(25)
    far.covariates[:, WEIGHT] = np.nan
    result = Result(*run_cohorts(plan(binary=True, target="t"), sites(2, binary=True) | {"t": far}))
    assert "beyond what the study saw" in warnings(result)["target_unlike"]
    assert '"weight"' in warnings(result)["target_unrecorded"]
    written = saved(result, tmp_path)
    assert (
        written["ratios"]["risk_ratio"]["doubly_robust"]
        == written["contrasts"]["target"]["risk_ratio"]
    )
    assert causalrff.load(tmp_path).results.study.sites == ("a", "b", "t")


def test_the_target_s_gaps_are_filled_from_its_own_like_patients(heard):
    """The heavy are older, and more often have no age on record."""
    whole, random = older(8, 600), np.random.default_rng(0)
    heavy = (whole.covariates[:, AGE] - 68) / 10 + 0.5 * random.standard_normal(600)
    whole.covariates[:, WEIGHT] = 75 + 10 * heavy
    gappy = replace(whole, covariates=whole.covariates.copy())
    gappy.covariates[random.random(600) < np.where(heavy > 0, 0.7, 0.2), AGE] = np.nan
    without, with_gaps = (
        run(plan(target="t"), sites(slope=2) | {"t": each}).results.target.effect
        for each in (whole, gappy)
    )
    assert with_gaps.estimate == pytest.approx(without.estimate, abs=0.15)
    request = heard.requests["population"]["ab"]
    sure, unsure = (
        POPULATION.compute(Rows(heard.study, each, "ab"), request).covariance[-1]
        for each in (whole, gappy)
    )
    assert unsure > 1.1 * sure


def test_a_rare_level_is_not_copied_into_gaps():
    covariates = np.r_[np.zeros(10), 1, 1, np.full(200, np.nan)][:, None]
    random = np.random.default_rng(0)
    assert filled(covariates, np.nan_to_num(covariates), np.zeros(1, int), 5, random).sum() == 2


def files(folder):
    trial = site(0, 300, slope=2, strength=0)
    columns = {"age": trial.covariates[:, AGE], "w": trial.treatment, "y": trial.outcome}
    pl.DataFrame(columns).write_csv(folder / "trial.csv")
    pl.DataFrame({"age": older().covariates[:, AGE]}).write_csv(folder / "registry.csv")
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml", {name: folder / f"{name}.csv" for name in ("trial", "registry")}


def test_a_trial_is_carried_to_a_registry_whose_file_has_only_covariates(tmp_path, cli):
    study, data = files(tmp_path)
    found = causalrff.simulate(study, data)
    assert holds(found.effects[found.primary], 2.2)
    assert "keeps 300 rows" in cli("site", "check", study, data["registry"], "--target")
    with pytest.raises(InputError, match='"registry" is not one of the sites'):
        causalrff.simulate(study, {"trial": data["trial"], "register": data["registry"]})


@pytest.mark.slow
def test_daemons_give_what_memory_does(tmp_path):
    study, data = files(tmp_path)
    real, rehearsed = (causalrff.simulate(study, data, transport=t) for t in ("grpc", "memory"))
    assert real.results.target == rehearsed.results.target


@pytest.mark.parametrize(
    "keys", [{"confounding": "latent"}, {"estimand": "att"}, {"blinded": True}, {"sites": ["t"]}]
)
def test_a_plan_that_cannot_be_served_is_refused(keys):
    with pytest.raises(ValueError, match="target: "):
        plan(target="t", **keys)
