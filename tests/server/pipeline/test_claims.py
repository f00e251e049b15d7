"""Studies with [codes], against a known truth, with each other thing that a plan can ask for."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

import causalrff
from benchmarks.code_worlds import Claims
from causalrff.common.queries.codes.offsets import CodeRidge, code_offsets
from causalrff.common.queries.rows import Rows

STRONG = Claims(rows=600, sites=2, codes=60, confounders=3, among=6, strengths=(1.2, 1.5))(1)
# About five patients of a site have each confounder, so that totals can choose only a few.
RARE = Claims(1200, 2, codes=700, confounders=110, skipped=250, among=450, strengths=(1.5, 1.5))(1)
PLAN = {
    "name": "claims",
    "confounding": "measured",
    "id": "patient",
    "treatment": {"column": "w"},
    "outcome": {"column": "y", "type": "continuous"},
    "covariates": {f"x0{at}": {"type": "continuous"} for at in range(3)},
    "model": {"frequencies": 8},
    "codes": {},
}


def run(world, change=lambda rows: rows, **keys):
    patients, codes = world.frames()
    sites = {site: change(rows) for site, rows in patients.items()}
    return causalrff.simulate(PLAN | keys, sites, codes=codes).results


def holds(effect, truth):
    return abs(effect.estimate - truth) < 2.5 * effect.std_error


def untreated(rows):
    """An outcome that the codes move, and the treatment does not."""
    return rows.with_columns(y0=pl.col("y") - 0.5 * pl.col("w"))


def test_codes_too_rare_to_choose_are_adjusted_for_in_every_estimate():
    found = run(
        RARE,
        untreated,
        secondary=[{"name": "other", "column": "y0", "type": "continuous"}],
        analyses=[
            {"name": "on the treated", "estimand": "att"},
            {"name": "no codes", "covariates": list(PLAN["covariates"])},
        ],
    )
    assert found.codes.all_at_home and len(found.codes.chosen) < 40
    assert "codes_confound" in [each.code for each in found.warnings]
    assert holds(found.effects["doubly_robust"], 0.5) and holds(found.secondary[0].effect, 0)
    on_the_treated, without = (each.effect for each in found.analyses)
    assert holds(on_the_treated, 0.5) and without.ci_low > 0.7


@pytest.mark.slow
def test_survival_curves_end_at_the_adjusted_risks():
    def timed(rows):
        days = (-untreated(rows)["y0"] / 2).exp()
        return rows.with_columns(days=days.clip(0, 1.5), y=(days < 1.5).cast(int))

    outcome = {"column": "y", "type": "survival", "time": "days", "horizon": 1.0}
    found = run(RARE, timed, outcome=outcome)
    effect, ends = found.effects["doubly_robust"], found.survival.curves
    assert found.codes.all_at_home and holds(effect, 0) and found.effects["crude"].ci_low > 0.1
    control, treated = (ends[arm][-1].risk for arm in found.study.arms)
    assert treated - control == pytest.approx(effect.estimate, abs=1e-5)


def test_three_arms_with_lost_outcomes_and_clusters():
    def split(rows):
        at = pl.int_range(pl.len())
        arm = pl.col("w") * (1 + at % 2)
        y = pl.when(at % 11 > 0).then(pl.col("y") + (arm == 2))
        return rows.with_columns(w=arm.cast(int), y=y, family=at // 3)

    found = run(STRONG, split, treatment={"column": "w", "arms": ["0", "1", "2"]}, cluster="family")
    low, high = (each.effect for each in found.comparisons)
    assert holds(low, 0.5) and holds(high, 1.5) and not holds(found.effects["crude"], 0.5)
    assert not found.codes.all_at_home and len(found.codes.balance[0].shares) == 3


@pytest.mark.slow
def test_subgroups_targeting_controls_and_bounds():
    found = run(
        STRONG,
        lambda rows: untreated(rows).with_columns(old=pl.col("x03") > 0),
        covariates=PLAN["covariates"] | {"old": {"type": "binary"}},
        outcome=PLAN["outcome"] | {"better": "higher"},
        negative_controls=[{"name": "control", "column": "y0", "type": "continuous"}],
        subgroups=["old"],
        benchmarks=["x00"],
        estimand="att",
    )
    assert holds(found.negative_controls[0].effect, 0) and holds(found.targeting.autoc, 0)
    assert [holds(each.effects["doubly_robust"], 0.5) for each in found.subgroups] == [True, True]


@pytest.mark.parametrize(
    "keys",
    [
        {"confounding": "latent"},
        {"privacy": {"epsilon": 1, "delta": 1e-6}},
        {"target": "site001"},
        {"external_controls": True},
    ],
)
def test_what_cannot_use_codes_is_refused_with_the_plan(keys):
    with pytest.raises(ValidationError, match=r"cannot use \[codes\]"):
        STRONG.study(sites=STRONG.names, **keys)


@pytest.mark.parametrize(("packages", "missed"), [(1, 0), (1, 12), (10, 12)])
def test_the_treatment_s_own_codes_are_named_and_move_nothing(packages, missed):
    patients, codes = STRONG.frames()
    for site, rows in patients.items():
        own = rows.filter(w=1)[missed // 2 :]
        names = pl.Series([f"drug {at % packages}" for at in range(own.height)])
        codes[site].extend(own.select("patient", code=names))
    found = causalrff.simulate(PLAN, patients, codes=codes).results
    assert holds(found.effects["doubly_robust"], 0.5) and not found.codes.all_at_home
    assert any('"drug ' in each.message and "`exclude`" in each.message for each in found.warnings)


def test_the_blurred_number_of_codes_does_not_stand_in_for_a_short_vocabulary():
    world = Claims(rows=150, sites=8, codes=3, confounders=3, among=3, strengths=(1.2, 1.5))(1)
    found = run(world)
    assert len(found.codes.chosen) == 3 and holds(found.effects["doubly_robust"], 0.5)


def site_rows(**changes):
    study = STRONG.study(sites=STRONG.names)
    return Rows(study, replace(STRONG.cohorts()["site000"], **changes), "site000")


def test_offsets_are_those_of_a_dense_fit_to_the_other_folds():
    rows = site_rows()
    residuals = np.sin(rows.cohort.outcome)
    codes = rows.cohort.code_table.has.T.toarray() * 1.0
    columns = np.column_stack([codes, 1 - rows.cohort.treatment, rows.cohort.treatment])
    fold = rows.shuffled[::5]
    others = np.setdiff1d(range(rows.count), fold)
    x = columns[others]
    weights = np.linalg.solve(x.T @ x + 0.1 * np.eye(x.shape[1]), x.T @ residuals[others])[:-2]
    expected = (codes[fold] - codes.mean(axis=0)) @ weights
    assert np.allclose(code_offsets(rows, residuals, 5)[fold], expected, atol=0.02)
    assert expected.std() > 0.2


def test_a_residual_s_influence_is_what_its_removal_takes_from_the_offsets():
    rows = site_rows()
    residuals, slopes = np.sin(rows.cohort.outcome), rows.cohort.treatment - 0.4
    parts = CodeRidge(rows, residuals, 5).influence(slopes)
    some = np.arange(rows.count) % 7 == 0
    taken = code_offsets(rows, residuals, 5) - code_offsets(rows, residuals * ~some, 5)
    assert slopes @ taken == pytest.approx(parts[some].sum(), abs=0.05)
    assert abs(slopes @ taken) > 0.5


def test_no_cluster_s_outcomes_are_in_its_own_offsets():
    rows = site_rows(cluster=np.arange(600) // 4)
    residuals = np.sin(rows.cohort.outcome)
    other = np.where(rows.cohort.cluster == 7, -residuals, residuals)
    moved = code_offsets(rows, residuals, 5) != code_offsets(rows, other, 5)
    assert not moved[rows.cohort.cluster == 7].any() and moved.mean() > 0.7


@pytest.mark.slow
def test_the_order_of_rows_changes_no_digit_of_what_is_done_at_home():
    patients, codes = RARE.frames()
    found = causalrff.simulate(PLAN, patients, codes=codes).results
    patients, codes = ({k: v.reverse() for k, v in each.items()} for each in (patients, codes))
    assert found.codes.all_at_home
    assert causalrff.simulate(PLAN, patients, codes=codes).results == found


@pytest.mark.slow
@pytest.mark.parametrize("case", ["alone", "one arm", "no codes"])
def test_a_site_that_adds_nothing_to_the_choice(case):
    patients, codes = STRONG.frames()
    if case == "alone":
        del patients["site001"], codes["site001"]
    elif case == "one arm":
        patients["site001"] = patients["site001"].filter(w=1)
    else:
        codes["site001"] = codes["site001"].with_columns(code=pl.lit(""))
    found = causalrff.simulate(PLAN, patients, codes=codes).results
    confounders = {STRONG.tables[0].names[at] for at in np.flatnonzero(STRONG.effects[1])}
    assert confounders <= set(found.codes.chosen)
    assert holds(found.site_effects["site000"]["doubly_robust"], 0.5)


def test_a_trial_gains_precision_from_its_codes():
    def allocated(rows):
        w = pl.int_range(pl.len()) % 2
        return untreated(rows).with_columns(w=w, y=pl.col("y0") + 0.5 * w)

    found = run(STRONG, allocated, treatment={"column": "w", "probability": 0.5}).effects
    assert holds(found["doubly_robust"], 0.5)
    assert found["doubly_robust"].std_error < 0.7 * found["crude"].std_error
