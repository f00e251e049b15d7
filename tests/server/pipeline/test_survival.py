import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.survival_worlds import BINARY, HORIZON, SURVIVAL_WORLDS, TRIAL, as_binary
from causalrff.client.site.policy import Policy
from causalrff.common.errors import InputError
from causalrff.common.results.model import Model
from causalrff.common.results.survival import SHORT_FOLLOW_UP
from causalrff.report.page import render_page
from causalrff.report.tables import render_tables

CROSSING, COMPETING = SURVIVAL_WORLDS["crossing"], SURVIVAL_WORLDS["competing"]
PATIENTS = np.random.default_rng(0).standard_normal((300, 5))


def changed(cohorts, change, sites=None):
    """With the fields that `change` gives for each cohort, or for those at some places."""
    return {
        site: replace(each, **change(each)) if sites is None or at in sites else each
        for at, (site, each) in enumerate(cohorts.items())
    }


def closed_at(day):
    return lambda c: {"time": np.minimum(c.time, day), "outcome": c.outcome * (c.time <= day)}


def aalen_johansen(cohorts, arm, by):
    time, status = (
        np.concatenate([getattr(c, key)[c.treatment == arm] for c in cohorts])
        for key in ("time", "outcome")
    )
    risk, surviving = 0, 1
    for day in np.unique(time[(time <= by) & (status > 0)]):
        leaving = status[time == day]
        risk += surviving * np.sum(leaving == 1) / np.sum(time >= day)
        surviving *= 1 - np.sum(leaving > 0) / np.sum(time >= day)
    return risk


def is_near(found, truth, errors=3):
    return abs(found.estimate - truth) < errors * found.std_error


def shown(result):
    assert "curves.csv" in render_tables(result.results) or not result.results.survival.curves
    assert not re.search(r"\b(nan|None)\b", render_page(result.results))
    return result


@pytest.fixture(scope="module")
def competing():
    cohorts = COMPETING.draw(0, [1500] * 3)
    return cohorts, shown(COMPETING.fit(cohorts, Policy()))


def test_confounded_curves_are_adjusted_to_the_truth(competing):
    result = competing[1]
    found = result.results.survival
    assert not is_near(result.effects["crude"], COMPETING.risk_difference)
    assert is_near(result.effects["doubly_robust"], COMPETING.risk_difference)
    assert is_near(found.restricted_mean, COMPETING.restricted_mean)
    assert found.hazard_ratio.constant_p < 1e-6
    for arm, name in enumerate(("control", "treated")):
        for point in found.curves[name][1:]:
            assert point.band_low < COMPETING.curves([point.time])[arm, 0] < point.band_high
            assert point.band_low < point.ci_low < point.risk < point.ci_high < point.band_high
        assert point.risk == pytest.approx(result.results.arms[name].doubly_robust.estimate)


def test_crude_figures_are_the_life_table_s(competing):
    cohorts, results = competing[0], competing[1].results
    for arm, name in enumerate(("control", "treated")):
        own = [
            (c.time[c.treatment == arm], c.outcome[c.treatment == arm]) for c in cohorts.values()
        ]
        time, status = np.hstack(own)
        for point in results.survival.crude_curves[name]:
            slow = aalen_johansen(cohorts.values(), arm, point.time)
            assert point.risk == pytest.approx(slow, abs=1e-3)
            assert point.at_risk == np.sum(time > point.time)
        assert results.arms[name].crude.estimate == pytest.approx(point.risk)
        counts, follow_up = (
            np.bincount(status[time < HORIZON].astype(int)),
            results.survival.follow_up[name],
        )
        assert [follow_up.censored, follow_up.events, follow_up.competing] == counts.tolist()
        assert results.arms[name].events == follow_up.events
        assert follow_up.mean_time == pytest.approx(np.minimum(time, HORIZON).mean())
        for site, cohort in cohorts.items():
            crude = getattr(results.site_contrasts[site]["crude"], name).estimate
            assert crude == pytest.approx(aalen_johansen([cohort], arm, HORIZON), abs=2e-3)


@pytest.mark.parametrize("day", [HORIZON, 100])
def test_a_stored_model_predicts_each_patient_s_risk_by_a_time(competing, day):
    whole, typical = Model.from_bytes(competing[1].model.to_bytes(), "model"), PATIENTS[:1]
    model, new = whole.for_site("site000"), whole.predict(typical, None)
    assert new.effect_low < model.predict(typical, "site000").effect < new.effect_high
    found, truth = (
        model.at(day).predict(PATIENTS, "site000"),
        COMPETING.risks(PATIENTS, day)[..., -1],
    )
    risks, effects = np.array([found.outcome_control, found.outcome_treated]), truth[1] - truth[0]
    assert np.sqrt(np.mean((risks - truth) ** 2)) < 0.3 * truth.std()
    assert np.mean((found.effect_low < effects) & (effects < found.effect_high)) > 0.85
    for wrong in (0, 366, np.nan, "soon"):
        with pytest.raises(InputError, match="up to 365 days"):
            model.at(wrong)


def test_without_censoring_it_is_the_binary_outcome():
    world = SURVIVAL_WORLDS["uncensored"]
    cohorts = world.draw(0, [500] * 3)
    timed, binary = world.fit(cohorts), world.fit(as_binary(cohorts), **BINARY)
    assert is_near(binary.effects["doubly_robust"], timed.effects["doubly_robust"].estimate, 0.25)
    assert timed.effects["crude"].estimate == pytest.approx(binary.effects["crude"].estimate)
    with pytest.raises(InputError, match="Leave the time out"):
        binary.model.at(100)


def test_a_trial_with_visits_and_times_of_zero_gives_its_life_table_and_its_hazard_ratio():
    world = replace(SURVIVAL_WORLDS["linear"], logit=lambda x: 0 * x[0], effect=lambda x: -0.5)
    world = replace(world, baseline=lambda x: 0 * x[0])
    cohorts = changed(world.draw(0, [600] * 3), lambda c: {"time": np.round(c.time / 30) * 30})
    found = world.fit(cohorts, **TRIAL).results.survival
    assert found.hazard_ratio.ci_low < np.exp(-0.5) < found.hazard_ratio.ci_high
    assert found.hazard_ratio.constant_p > 0.01
    for arm, name in enumerate(("control", "treated")):
        for adjusted, crude in zip(
            found.curves[name][1:], found.crude_curves[name][1:], strict=True
        ):
            slow = aalen_johansen(cohorts.values(), arm, crude.time)
            assert (adjusted.risk, crude.risk) == pytest.approx((slow, slow), abs=0.012)


def test_a_site_that_closes_early_borrows_its_later_hazards_and_says_so():
    cohorts = CROSSING.draw(1, [700] * 3)
    whole, result = CROSSING.fit(cohorts), CROSSING.fit(changed(cohorts, closed_at(120), [0, 1]))
    found = shown(result).effects["doubly_robust"]
    assert is_near(found, CROSSING.risk_difference)
    # A third of the patients are behind the later risk, and the interval knows it.
    assert found.std_error > 1.25 * whole.effects["doubly_robust"].std_error
    assert result.site_effects["site000"]["doubly_robust"].note == SHORT_FOLLOW_UP
    assert "short_follow_up" in [warning.code for warning in result.warnings]


def test_subgroups_the_treated_clusters_and_missing_values_together():
    def change(cohort):
        covariates, random = cohort.covariates.copy(), np.random.default_rng(0)
        covariates[:, 4] = covariates[:, 1] > 0
        covariates[random.random(500) < 0.3, 0] = np.nan
        outcome = np.where(random.random(500) < 0.05, np.nan, cohort.outcome)
        found = {"covariates": covariates, "outcome": outcome, "cluster": np.arange(500)}
        return vars(cohort) | found

    def twice(cohort):
        rows = {key: each for key, each in vars(cohort).items() if isinstance(each, np.ndarray)}
        return {key: np.repeat(each, 2, axis=0) for key, each in rows.items()}

    covariates = {f"x{at}": {"type": "continuous"} for at in range(4)} | {"x4": {"type": "binary"}}
    plan = {"covariates": covariates, "subgroups": ["x4"], "estimand": "att", "cluster": "id"}
    cohorts = changed(CROSSING.draw(2, [500] * 3), change)
    once, doubled = (
        shown(CROSSING.fit(c, Policy(), **plan)).results for c in (cohorts, changed(cohorts, twice))
    )
    for key in ("restricted_mean", "hazard_ratio"):
        errors = [getattr(each.survival, key).std_error for each in (once, doubled)]
        assert errors[1] == pytest.approx(errors[0], rel=0.15)
    treated = np.vstack(
        [c.covariates[c.treatment == 1] for c in CROSSING.draw(2, [500] * 3).values()]
    )
    effects = np.diff(CROSSING.risks(treated)[..., -1], axis=0)[0]
    assert is_near(once.effects["doubly_robust"], effects.mean())
    assert once.missing_confounders.covariates[0].borrowed
    for group, among in zip(once.subgroups, (treated[:, 1] <= 0, treated[:, 1] > 0), strict=True):
        assert is_near(group.effects["doubly_robust"], effects[among].mean())
    last = once.survival.curves["control"][-1]
    assert last.risk == pytest.approx(once.contrasts["att"].control.estimate)


ODD_SITES = {
    "no events": lambda c: {"outcome": np.where(c.outcome == 1, 0.0, c.outcome)},
    "no censoring": lambda c: {"time": np.where(c.outcome == 0, HORIZON, c.time)},
    "one arm": lambda c: {"treatment": 0 * c.treatment},
    "no outcomes": lambda c: {"outcome": np.nan * c.outcome, "time": np.nan * c.time},
    "all at zero": lambda c: {"time": 0 * c.time},
}


@pytest.mark.parametrize("kind", ODD_SITES)
def test_an_odd_site_is_ordinary(kind):
    cohorts = changed(COMPETING.draw(3, [80, 250, 250]), ODD_SITES[kind], [0])
    result = shown(COMPETING.fit(cohorts, Policy()))
    assert 0.02 < result.effects["doubly_robust"].std_error < 0.1
    assert is_near(result.results.survival.restricted_mean, COMPETING.restricted_mean)
    assert "not_converged" not in [warning.code for warning in result.warnings]
    if kind == "no events":
        assert result.model.predict(PATIENTS, "site000").outcome_control.mean() < 0.1
        assert result.site_effects["site000"]["crude"].estimate == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("rows", [[300], [60] * 8, [14, 6]])
def test_one_site_or_small_ones(rows):
    cohorts = COMPETING.draw(4, rows)
    result = shown(COMPETING.fit(cohorts))
    for arm, name in enumerate(("control", "treated")):
        slow = aalen_johansen(cohorts.values(), arm, HORIZON)
        crude = result.results.survival.crude_curves[name][-1].risk
        assert crude == pytest.approx(slow, abs=0.01 if sum(rows) > 100 else 0.15)


def test_no_event_by_the_horizon_is_an_error():
    cohorts = changed(CROSSING.draw(0, [100] * 2), lambda c: {"time": c.time + HORIZON})
    with pytest.raises(InputError, match=r"nobody has the event .* by the horizon of 365 days"):
        CROSSING.fit(cohorts)


@pytest.mark.parametrize("sites, closing", [(3, 202), (3, 2.5), (1, 202)])
def test_a_horizon_beyond_follow_up_names_the_longest_usable_one(sites, closing):
    world = replace(CROSSING, baseline=lambda x: 0 * x[0] + (3 if closing < 10 else 0))
    cohorts = changed(world.draw(0, [200] * sites), closed_at(closing))
    with pytest.raises(InputError, match="longest usable horizon") as caught:
        world.fit(cohorts)
    longest = float(re.search(r"horizon is ([\d.]+) days", str(caught.value))[1])
    assert longest == (200 if closing > 10 else 2)
    outcome = world.study().outcome.model_dump() | {"horizon": longest}
    assert world.fit(cohorts, outcome=outcome).results.survival.curves
