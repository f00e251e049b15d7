"""Private runs against known truths."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest

import causalrff
from benchmarks import privacy
from benchmarks.arm_worlds import Doses
from benchmarks.privacy_worlds import OUTCOME_WORLDS, confounded_stroke, private, stroke
from benchmarks.survival_worlds import SURVIVAL_WORLDS
from benchmarks.worlds import family_world, proxy_world
from causalrff.api import Result
from causalrff.client.site.forgiving import ForgivingReader
from causalrff.common.errors import InputError
from causalrff.common.study.cohort import Cohort
from causalrff.common.study.plan import read_study
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.report.wording import answer
from causalrff.server.pipeline import denoise
from causalrff.simulation.memory import run_cohorts
from tests.common.privacy import clinic
from tests.server.service import tiny

needs_data = pytest.mark.skipif(
    not os.environ.get("CAUSALRFF_DATA"), reason="CAUSALRFF_DATA is not set"
)


def run(study, cohorts):
    return Result(*run_cohorts(study, cohorts))


def private_study(world, epsilon, confounding="measured", **keys):
    return private(world.study(confounding, **keys), epsilon)


def sites(study, count=4000):
    return {name: clinic.patients(study, ord(name), count) for name in "ab"}


def near(found, truth, most_error):
    return found.std_error < most_error and abs(found.estimate - truth) < 3 * found.std_error


def codes(result):
    return {warning.code for warning in result.results.warnings}


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_average_and_subgroup_effects_are_found(seeded_noise, estimand):
    study = clinic.plan(estimand=estimand, subgroups=["frail"])
    cohorts = sites(study)
    result = run(study, cohorts)
    effects = np.concatenate([clinic.effect(c.covariates) for c in cohorts.values()])
    treated = np.concatenate([c.treatment == 1 for c in cohorts.values()])
    outcomes = np.concatenate([c.outcome for c in cohorts.values()])
    truth = effects[treated].mean() if estimand == "att" else effects.mean()
    assert near(result.effects["doubly_robust"], truth, 0.07)
    assert result.effects["causalrff"].estimate == pytest.approx(truth, abs=0.15)
    crude = outcomes[treated].mean() - outcomes[~treated].mean()
    assert near(result.effects["crude"], crude, 0.2)
    untreated = (outcomes - treated * effects)[treated if estimand == "att" else slice(None)]
    assert near(result.results.arms["control"].doubly_robust, untreated.mean(), 0.15)
    fit, frail = (group.effects["doubly_robust"] for group in result.results.subgroups)
    assert near(fit, 1, 0.15) and near(frail, 3, 0.15)
    assert result.results.subgroups[0].interaction_p < 1e-6
    assert frail.rows == (pytest.approx(3200, abs=400) if estimand == "ate" else None)
    assert near(result.results.between_sites.leaving_out["a"], truth, 0.1)


def test_curved_confounding_is_removed_and_patient_effects_are_learned(seeded_noise):
    world = family_world(0, [5000] * 2, [0, 0])
    result = run(private_study(world, 3), world.cohorts())
    assert near(result.effects["doubly_robust"], world.average_effect, 0.04)
    assert world.root_pehe(result) < 0.4 * world.test.effect.std()
    found = result.model.predict(world.test.covariates, world.names[0])
    covered = (found.effect_low < world.test.effect) & (world.test.effect < found.effect_high)
    assert covered.mean() > 0.9


@pytest.mark.slow
def test_sites_borrow_from_their_like_and_not_from_others(seeded_noise):
    def error(families, transfer):
        world = family_world(1, [1000, 5000, 5000], families)
        study = private_study(world, 3, model={"transfer": transfer})
        # One draw of the noise can move the error by a third.
        return np.mean([world.root_pehe(run(study, world.cohorts())) for _ in range(4)])

    assert error([0, 0, 0], "learned") < 0.7 * error([0, 0, 0], "none")
    learned, alone, pooled = (error([0, 1, 1], each) for each in ("learned", "none", "pooled"))
    assert learned - alone < pooled - learned


@pytest.mark.parametrize("binary", [False, True])
def test_the_latent_estimator_sees_through_proxies(seeded_noise, binary):
    world = proxy_world(0, [5000] * 2, binary=binary)
    result = run(private_study(world, 5, "latent"), world.cohorts())
    truth, measured = world.average_effect, result.effects["doubly_robust"].estimate
    assert result.results.primary == "causalrff" and result.results.latent.dimension == 1
    assert near(result.effects["causalrff"], truth, (measured - truth) / 5)
    assert world.predicted_effects(result).mean() == pytest.approx(
        truth, abs=(measured - truth) / 3
    )


def test_proxies_that_share_nothing_give_no_latent_estimate(seeded_noise, tmp_path):
    study = clinic.plan(confounding="latent")
    result = run(study, sites(study, 1500))
    assert result.primary == "doubly_robust" and "no_proxies" in codes(result)
    assert near(result.effects["doubly_robust"], 1.8, 0.2)
    result.save(tmp_path)


def test_survival_curves_and_the_restricted_mean_are_found(seeded_noise, tmp_path):
    world = SURVIVAL_WORLDS["competing"]
    result = run(private(world.study(), 3), world.draw(0, [4000] * 2))
    found = result.results.survival
    assert near(result.effects["doubly_robust"], world.risk_difference, 0.016)
    assert near(found.restricted_mean, world.restricted_mean, 6)
    for arm, (name, curve) in enumerate(found.curves.items()):
        truth = world.curves([point.time for point in curve])[arm]
        assert all(p.band_low <= t <= p.band_high for p, t in zip(curve, truth, strict=True))
        assert max(point.band_high - point.band_low for point in curve) < 0.15
        assert curve[-1].risk == pytest.approx(result.results.arms[name].doubly_robust.estimate)
    result.save(tmp_path)


def test_lost_outcomes_are_weighted_for(seeded_noise):
    study = clinic.plan()
    cohorts, random = sites(study), np.random.default_rng(0)
    for each in cohorts.values():
        each.outcome[random.random(4000) < 0.1 + 0.5 * each.covariates[:, 2]] = np.nan
    result = run(study, cohorts)
    # Those who have an outcome gain 1.46 on average.
    assert near(result.effects["doubly_robust"], 1.8, 0.07)
    assert result.results.missing_outcomes["treated"].share == pytest.approx(0.37, abs=0.05)
    assert {"outcomes_missing", "confounder_missing"} <= codes(result)


@pytest.mark.parametrize("estimand", ["ate", "ato"])
def test_several_arms_and_a_secondary_outcome_share_one_budget(seeded_noise, estimand, tmp_path):
    doses = Doses(further=True)
    result = run(private(doses.study(estimand=estimand), 5), doses.draw(0, 3000))
    risks = replace(doses, outcome="binary").truths(estimand)
    for found, truth, risk in zip(result.comparisons, doses.truths(estimand), risks, strict=True):
        assert near(found.effect, truth, 0.05) and near(found.secondary[0].effect, risk, 0.022)
    assert result.results.privacy.split["Secondary outcomes"] == 0.5
    result.save(tmp_path)


def test_a_secondary_outcome_that_the_noise_hides_costs_no_other(seeded_noise):
    study = clinic.plan(3, secondary=[clinic.SCORE | {"name": n, "column": n} for n in "pqrstuv"])
    result = run(study, sites(study, 130))
    assert result.effects["doubly_robust"].std_error and "outcome_without_effect" in codes(result)


def without_outcomes(cohort):
    return replace(cohort, outcome=np.full(len(cohort.outcome), np.nan))


def test_an_outcome_that_nobody_has_is_refused_or_costs_no_other(seeded_noise):
    study = clinic.plan(secondary=[clinic.SCORE | {"name": "blank", "column": "s"}])
    cohorts = sites(study, 2000)
    with pytest.raises(InputError, match="no site has values of the outcome"):
        run(study, {name: without_outcomes(c) for name, c in cohorts.items()})
    blank = {k: replace(c, further=(without_outcomes(*c.further),)) for k, c in cohorts.items()}
    result = run(study, blank)
    assert near(result.effects["doubly_robust"], 1.8, 0.15)
    assert result.results.secondary[0].effect.estimate is None


def test_a_site_without_outcomes_does_not_widen_the_interval(seeded_noise):
    study = clinic.plan()
    result = run(study, sites(study, 2000) | {"c": without_outcomes(clinic.patients(study, 0))})
    assert near(result.effects["doubly_robust"], 1.8, 0.12)


def test_the_noise_does_not_become_a_risk_when_nobody_has_the_event(seeded_noise):
    study = clinic.plan(outcome={"column": "y", "type": "survival", "time": "t", "horizon": 1})
    cohorts = {k: replace(c, outcome=np.zeros(2000)) for k, c in sites(study, 2000).items()}
    for _ in range(4):
        result = run(study, cohorts)
        assert abs(result.effects["causalrff"].estimate) < 0.01
        assert near(result.effects["doubly_robust"], 0, 0.015)


@pytest.mark.slow
def test_missing_values_that_only_the_noise_shows_do_not_unsettle_the_fit(
    seeded_noise, monkeypatch
):
    monkeypatch.setattr(denoise, "_LIKELY", 0)
    for seed in range(12):
        drawn = OUTCOME_WORLDS["Binary"](seed)
        assert abs(drawn.run(1).effects["doubly_robust"].estimate - drawn.truth) < 0.035


def test_a_skewed_covariate_needs_only_loose_bounds(seeded_noise):
    covariates = clinic.COVARIATES | {"age": {"type": "continuous", "min": 0, "max": 1e6}}
    study = clinic.plan(covariates=covariates)
    cohorts = sites(study)
    for each in cohorts.values():
        each.covariates[:, 0] = 50 * np.exp((each.covariates[:, 0] - 60) / 6)
    assert near(run(study, cohorts).effects["doubly_robust"], 1.8, 0.06)


def test_a_covariate_that_decides_the_treatment_leaves_no_estimate(seeded_noise):
    study = clinic.plan(10, subgroups=["ward"])
    cohorts = {n: replace(c, treatment=c.covariates[:, 2]) for n, c in sites(study, 1500).items()}
    result = run(study, cohorts)
    assert result.effects["doubly_robust"].estimate is None and "no_overlap" in codes(result)
    assert all(g.effects["doubly_robust"].estimate is None for g in result.results.subgroups)


def test_a_wrong_allocation_stops_the_study(seeded_noise):
    study = clinic.plan(treatment={"column": "w", "probability": 0.5})
    trial = clinic.PLANS["a trial, on the treated"]
    with pytest.raises(InputError, match="contradict the stated probability"):
        run(study, sites(trial, 1000))
    # The noise is then several times what chance moves an arm's size by.
    assert run(private(trial, 0.4), sites(trial, 1000)).effects["doubly_robust"].std_error


def test_one_binary_covariate_is_enough(seeded_noise):
    study = clinic.plan(covariates={"frail": {"type": "binary"}})
    trial = sites(clinic.PLANS["a trial, on the treated"], 2000)
    cohorts = {name: replace(c, covariates=c.covariates[:, 2:3]) for name, c in trial.items()}
    assert near(run(study, cohorts).effects["doubly_robust"], 1.8, 0.12)


def test_latent_needs_three_proxies():
    covariates = {name: clinic.COVARIATES[name] for name in ("age", "dose")}
    with pytest.raises(ValueError, match="needs 3 proxies"):
        clinic.plan(confounding="latent", covariates=covariates)


def test_more_covariates_than_can_be_summed_exactly_are_refused():
    with pytest.raises(ValueError, match=r"\[privacy\] takes at most 200"):
        clinic.plan(covariates={f"x{at}": {"type": "binary"} for at in range(201)})


def test_one_patients_date_does_not_change_how_the_others_are_read(tmp_path):
    outcome = {"column": "y", "type": "survival", "start": "in", "end": "out", "horizon": 400}
    study = clinic.plan(outcome=outcome, covariates={"frail": {"type": "binary"}})

    def first_time(more):
        file = tmp_path / "dates.csv"
        file.write_text(f"frail,w,y,in,out\n0,1,1,01/02/2020,01/03/2020\n{more}")
        return ForgivingReader.for_cohort(file, study, None).cohort().time[0]

    assert np.isnan(first_time("")) and np.isnan(first_time("1,0,1,01/13/2020,01/14/2020\n"))


def test_a_smaller_epsilon_widens_the_interval(seeded_noise):
    loose, tight = (run(s, sites(s, 1500)) for s in (clinic.plan(1000), clinic.plan(0.3)))
    errors = [each.effects["doubly_robust"].std_error for each in (loose, tight)]
    assert errors[0] < 1.15 * loose.results.privacy.sampling_std_error
    assert errors[1] > tight.results.privacy.noise_std_error > 2 * errors[0]
    assert "mostly_noise" in codes(tight) - codes(loose)


def test_a_study_that_would_be_all_noise_stops_after_its_count(seeded_noise):
    study = clinic.plan(0.1)
    with pytest.raises(InputError, match="Raise epsilon"):
        run(study, sites(study, 100))


@pytest.mark.parametrize("confounding", ["measured", "latent"])
def test_a_site_with_one_arm_or_no_rows_is_named(seeded_noise, confounding):
    study = clinic.plan(8, confounding=confounding)
    whole = clinic.patients(study, 3, 3000)
    at = whole.treatment == 0
    odd = {
        "controls": Cohort(whole.covariates[at], whole.treatment[at], whole.outcome[at], (0,)),
        "empty": clinic.patients(study, 4, 0),
    }
    result = run(study, sites(study, 2000) | odd)
    warnings = {warning.code: warning.message for warning in result.results.warnings}
    assert "controls" in warnings["one_arm_site"] and "empty" in warnings["site_below_noise"]
    assert near(result.effects["doubly_robust"], 1.8, 0.12)
    assert all(result.results.site_effects[site]["doubly_robust"].estimate is None for site in odd)
    assert result.results.site_effects["controls"][result.results.primary].note == "only one arm"
    assert np.isfinite(result.model.predict(whole.covariates[:5], "empty").effect_high).all()
    assert confounding == "latent" or "sites that had both arms" in answer(result.results)
    for site, patients in result.results.sites.items():
        assert patients.rows == result.results.site_effects[site]["crude"].rows


@pytest.mark.parametrize("constant", [0.0, 1.0, None])
def test_an_outcome_that_never_varies_is_named(seeded_noise, constant):
    study = clinic.PLANS["binary, with subgroups"]
    cohorts = sites(study, 1000)
    if constant is not None:
        cohorts = {name: replace(c, outcome=np.full(1000, constant)) for name, c in cohorts.items()}
    assert ("events_below_noise" in codes(run(study, cohorts))) == (constant is not None)


def test_simulate_writes_a_report_and_a_model_that_predicts(tmp_path, cli):
    study, out = clinic.write_plan(tmp_path / "study.toml"), tmp_path / "out"
    files = {n: clinic.write_table(tmp_path / n, c) for n, c in sites(clinic.plan(), 1500).items()}
    printed = cli("simulate", study, "--out", out, *(f"--site={n}={f}" for n, f in files.items()))
    assert "epsilon 3" in printed
    results = json.loads((out / "results.json").read_text())
    assert results["baseline"] is None and results["sites"]["a"]["excluded"] is None
    assert "The baseline table" in (out / "report.html").read_text()
    low, high = causalrff.load(out).model.effect_interval(files["a"], site="a")
    assert np.all(low < high)


def test_simulate_shows_what_each_epsilon_would_cost(tmp_path, cli, seeded_noise):
    study = clinic.write_plan(tmp_path / "study.toml", epsilon=None)
    study.write_text(study.read_text() + "[model]\nfrequencies = 8\n")
    files = {n: clinic.write_table(tmp_path / n, c) for n, c in sites(clinic.plan(), 300).items()}
    command = ["simulate", study, "--out", tmp_path / "out"]
    command += [f"--site={name}={file}" for name, file in files.items()]
    printed = cli(*command, "--epsilon=0.01", "--epsilon=20", "--epsilon=2")
    lines = {line.split()[0]: line for line in printed.split("Width")[1].strip().splitlines()}
    widths = [float(lines[key].split()[-2]) for key in ("none", "20", "2")]
    assert widths[0] == 1 and 1.5 * widths[1] < widths[2]
    assert "the noise would hide" in lines["0.01"]
    study.write_text(study.read_text().replace(", min = -30", ""))
    assert "needs both min and max" in cli(*command, "--epsilon=1", status=2)


@pytest.mark.slow
def test_a_private_study_over_grpc_survives_restarts_and_spends_its_budget_once(network):
    study = network.study = read_study(clinic.write_plan(network.root / "private.toml"))
    for name, cohort in sites(study).items():
        clinic.write_table(network.files[name], cohort)
        network.sites[name].policy_file.write_text("max_epsilon = 5\n")
    submitted = network.begin()
    tiny.until(lambda: len(network.entries("a", "replied")) > 12)
    network.stop("a")
    network.stop_coordinator()
    network.start_coordinator()
    network.start("a")
    status = network.outcome(submitted)
    assert status.state == wire.FINISHED, status.problem
    found = network.analyst.results(submitted)[0].effects["doubly_robust"]
    assert abs(found.estimate - 1.8) < 8 * found.std_error < 1
    (charge,) = network.sites["a"].ledger.charges()
    assert charge.share == pytest.approx(1)
    assert "policy refuses" in network.outcome(network.submit()).problem


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize("epsilon", [1, 3])
@pytest.mark.parametrize("world", OUTCOME_WORLDS)
def test_the_interval_covers_and_is_not_vague(seeded_noise, world, epsilon):
    runs = [privacy.simulated(world, epsilon, seed) for seed in range(200)]
    *_, width, coverage = privacy.summary(runs)
    assert 0.93 <= coverage <= 0.98 and width <= 1.25


@pytest.mark.slow
@pytest.mark.long
@needs_data
@pytest.mark.parametrize(
    ("outcome", "widest"), [("Death or dependency", 1.2), ("Death by 180 days", 1.4)]
)
def test_the_stroke_trial(seeded_noise, outcome, widest):
    plain, *runs = (stroke(outcome).run(e).effects["doubly_robust"] for e in [None, *[1] * 20])
    assert np.mean([abs(each.estimate - plain.estimate) for each in runs]) < 0.004
    assert np.mean([each.std_error for each in runs]) < widest * plain.std_error


@pytest.mark.slow
@needs_data
def test_confounding_is_removed_from_the_stroke_trial(seeded_noise):
    runs = [confounded_stroke(seed).run(3).effects for seed in range(4)]
    crude, adjusted = (
        np.mean([abs(each[key].estimate + 0.013) for each in runs])  # from the trial's answer
        for key in ("crude", "doubly_robust")
    )
    assert adjusted < 0.15 * crude
