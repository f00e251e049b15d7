"""Awkward data gets a right answer or a named reason, and always a report."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.worlds import proxy_world
from causalrff import InputError
from causalrff.cli.summary import print_summary
from causalrff.common.study.cohort import Cohort
from tests.server.pipeline.studies import (
    AGE,
    COVARIATES,
    SMOKER,
    STAGE,
    WEIGHT,
    holds,
    plan,
    run,
    saved,
    site,
    sites,
    warnings,
)


@pytest.fixture
def finish(tmp_path):
    def finish(study, cohorts):
        result = run(study, cohorts)
        saved(result, tmp_path)
        print_summary(result.results)
        return result

    return finish


def test_a_sound_study_removes_the_confounding_and_raises_no_warning(finish):
    result = finish(plan(), sites(3, 700, slope=0.7))
    assert result.primary == "doubly_robust"
    assert holds(result.effects["doubly_robust"], 1)
    assert result.effects["crude"].ci_low > 1.3
    assert result.effects["causalrff"].ci_low is None
    assert result.warnings == []
    assert result.results.heterogeneity.slope == pytest.approx(1, abs=0.3)
    leading = result.results.modifiers[0]
    rise = np.polyfit(leading.values, leading.curves[0].effect, 1)[0]
    assert (leading.covariate, rise) == ("age", pytest.approx(0.07, abs=0.025))


def test_the_effect_on_the_treated_is_primary_when_the_plan_says_so(finish):
    cohorts = sites(3, 700, slope=1.5)
    treated_age = np.concatenate([c.covariates[c.treatment == 1, AGE] for c in cohorts.values()])
    truth = 1 + 1.5 * (treated_age.mean() - 60) / 10
    result = finish(plan(estimand="att"), cohorts)
    assert holds(result.effects["doubly_robust"], truth)
    assert not holds(result.effects["doubly_robust"], 1)
    assert result.effects["causalrff"].estimate == pytest.approx(truth, abs=0.15)
    assert holds(result.results.contrasts["ate"].difference, 1)
    assert "imbalance" not in warnings(result)


def test_a_trial_uses_its_known_probability(finish):
    study = plan(treatment={"column": "w", "probability": 0.25})
    result = finish(study, sites(strength=0, shift=np.log(1 / 3)))
    adjusted, crude = result.effects["doubly_robust"], result.effects["crude"]
    assert holds(adjusted, 1) and adjusted.std_error < 0.85 * crude.std_error
    assert result.results.overlap is None and "allocation_mismatch" not in warnings(result)
    assert [absence.what for absence in result.results.absent] == ["Overlap"]


def test_a_rare_treatment_is_not_clipped_into_a_narrow_interval(finish):
    result = finish(plan(), sites(2, 1500, strength=0, shift=-4.8))
    treated = result.results.total.treated
    assert treated < 0.012 * 3000
    assert result.effects["doubly_robust"].std_error > 0.75 / np.sqrt(treated)
    assert result.results.overlap.share_clipped == 0


@pytest.mark.parametrize("arm", [0.0, 1.0])
def test_a_site_with_one_arm_is_named_and_left_out_of_the_doubly_robust_average(finish, arm):
    lone = replace(site(7, 60, effect=0), treatment=np.full(60, arm))
    result = finish(plan(), sites() | {"lone": lone})
    assert '"lone"' in warnings(result)["one_arm_site"]
    assert (result.effects["crude"].rows, result.effects["doubly_robust"].rows) == (660, 600)
    for name in ("crude", "doubly_robust"):
        own = result.site_effects["lone"][name]
        assert (own.estimate, own.note) == (None, "only one arm")
    assert holds(result.effects["doubly_robust"], 1)


@pytest.mark.parametrize("treatment", [[1], [0, 1], [1, 1], [0, 0, 0, 0, 0, 0, 0, 0, 1]])
def test_a_tiny_site_has_no_interval_though_a_fold_lacks_an_arm(finish, treatment):
    tiny = replace(site(7, len(treatment)), treatment=np.array(treatment, float))
    result = finish(plan(), sites() | {"tiny": tiny})
    own = result.site_effects["tiny"]["doubly_robust"]
    assert own.ci_low is None and own.note
    assert any('"tiny"' in message for message in warnings(result).values())
    assert holds(result.effects["doubly_robust"], 1)


def test_a_study_with_one_treated_patient_gives_no_interval(finish):
    cohort = replace(site(0, 40), treatment=np.eye(40)[0])
    result = finish(plan(), {"a": cohort})
    assert result.effects["doubly_robust"].ci_low is None
    assert {"no_interval", "few_rows"} <= set(warnings(result))


def test_a_site_with_no_events_has_neither_ratios_nor_a_narrow_interval(finish):
    well = replace(site(7, 80), outcome=np.zeros(80))
    result = finish(plan(True), sites(binary=True) | {"well": well})
    own = result.results.site_contrasts["well"]["ate"]
    assert own.difference.estimate == pytest.approx(0, abs=0.05)
    assert own.difference.note == "too few events for an interval"
    assert own.risk_ratio.estimate is None and own.risk_ratio.note
    assert result.results.ratios["risk_ratio"]["doubly_robust"].ci_low > 1


def test_an_arm_with_no_events_has_a_difference_and_a_ratio_from_zero(finish):
    cohorts = sites(binary=True)
    cohorts = {n: replace(c, outcome=c.outcome * (1 - c.treatment)) for n, c in cohorts.items()}
    results = finish(plan(True), cohorts).results
    assert results.effects["doubly_robust"].ci_high < -0.3
    assert results.arms["treated"].events == 0
    ratio = results.ratios["odds_ratio"]["doubly_robust"]
    assert ratio.estimate == ratio.ci_low == 0 < ratio.ci_high < 0.05


def test_no_events_anywhere_is_refused_by_name():
    cohorts = {name: replace(c, outcome=np.zeros(200)) for name, c in sites().items()}
    with pytest.raises(InputError, match="nobody has the event"):
        run(plan(True), cohorts)


def test_constant_covariates_and_an_empty_subgroup_are_named(finish):
    cohorts = sites()
    for cohort in cohorts.values():
        cohort.covariates[:, WEIGHT], cohort.covariates[:, SMOKER] = 70.1, np.nan
        cohort.covariates[:, STAGE] = cohort.covariates[:, STAGE].clip(1)
    result = finish(plan(subgroups=["smoker", "stage"]), cohorts)
    found = warnings(result)
    assert all(name in found["constant_column"] for name in ('"weight"', '"smoker"', '= "I"'))
    assert '"stage" = "I"' in found["empty_subgroup"]
    empty = next(group for group in result.results.subgroups if group.level == "I")
    assert (empty.rows, empty.effects["doubly_robust"].note) == (0, "no patients")
    assert holds(result.effects["doubly_robust"], 1)


def test_a_covariate_that_nearly_encodes_the_treatment_is_named(finish):
    cohorts = sites()
    for cohort in cohorts.values():
        cohort.covariates[:, SMOKER] = cohort.treatment
        cohort.covariates[:8, SMOKER] = 1 - cohort.treatment[:8]
    message = warnings(finish(plan(), cohorts))["treatment_separated"]
    assert '"smoker"' in message and '"age"' not in message


@pytest.mark.parametrize(("column", "name"), [(SMOKER, "smoker"), (AGE, "age")])
def test_without_overlap_there_is_no_doubly_robust_estimate(finish, column, name):
    cohorts = {
        key: replace(c, treatment=1.0 * (c.covariates[:, column] > c.covariates[:, column].mean()))
        for key, c in sites().items()
    }
    result = finish(plan(subgroups=["stage"]), cohorts)
    assert result.warnings[0].code == "no_overlap"
    assert f'"{name}"' in warnings(result)["treatment_separated"]
    assert result.effects["doubly_robust"].estimate is None
    assert result.effects["crude"].estimate is not None


def test_a_single_site_is_its_own_overall_result(finish):
    result = finish(plan(), {"only": site(0, 400)})
    assert result.site_effects["only"] == result.effects
    assert result.results.transfer.factors == [[1]]
    assert result.results.between_sites is None


def test_the_plan_s_seed_decides_nothing():
    one, other = (run(plan(seed=seed), sites()).results for seed in (0, 1))
    assert (one.effects, one.heterogeneity) == (other.effects, other.heterogeneity)


def test_swapping_the_labels_swaps_the_arms_and_flips_the_sign():
    cohorts = sites(3, 400, binary=True)
    swapped = {name: replace(c, treatment=1 - c.treatment) for name, c in cohorts.items()}
    one, other = (run(plan(True), each).results for each in (cohorts, swapped))
    assert (one.total.treated, one.total.control) == (other.total.control, other.total.treated)
    assert one.arms["treated"].events == other.arms["control"].events
    assert one.effects["crude"].estimate == pytest.approx(-other.effects["crude"].estimate)
    first, second = one.effects["doubly_robust"], other.effects["doubly_robust"]
    assert first.estimate == pytest.approx(-second.estimate, abs=0.3 * first.std_error)
    assert first.ci_low > 0


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_the_outcomes_units_only_scale_the_answer(finish, scale):
    cohorts = {n: replace(c, outcome=c.outcome * scale) for n, c in sites().items()}
    assert holds(finish(plan(), cohorts).effects["doubly_robust"], scale)


def test_an_outcome_that_is_the_treatment_has_an_effect_of_one(finish):
    cohorts = {n: Cohort(c.covariates, c.treatment, c.treatment, (0,)) for n, c in sites().items()}
    for binary in (False, True):
        found = finish(plan(binary), cohorts).effects["doubly_robust"]
        assert found.estimate == pytest.approx(1, abs=0.02)


def test_a_latent_study_gives_both_estimates_and_its_own_facts(finish, tmp_path):
    world = proxy_world(0, (150, 150))
    result = finish(world.study("latent", model={"sampler": "metropolis"}), world.cohorts())
    own, facts = result.effects["causalrff"], result.results.latent
    assert result.primary == "causalrff"
    assert own.ci_low < own.estimate < own.ci_high
    assert own.estimate == pytest.approx(
        np.mean([effects["causalrff"].estimate for effects in result.site_effects.values()])
    )
    assert result.effects["doubly_robust"].ci_low is not None
    assert 0.1 < facts.acceptance_rate <= 1 and facts.minimax_lower_bound > 0
    page = (tmp_path / "report.html").read_text()
    assert "Metropolis–Hastings" in page and "minimax lower bound" in page


def test_a_latent_study_leaves_out_a_site_with_one_arm(finish):
    world = proxy_world(0, (200, 60))
    both, lone = world.cohorts().values()
    lone = replace(lone, treatment=np.ones(60))
    result = finish(world.study("latent"), {"a": both, "lone": lone})
    own = result.site_effects["lone"]["causalrff"]
    assert (own.estimate, own.rows, own.note) == (None, 0, "only one arm")
    expected = result.site_effects["a"]["causalrff"].model_dump()
    assert result.effects["causalrff"].model_dump() == pytest.approx(expected, abs=0.02)
    assert "borrowed" in warnings(result)["one_arm_site"]


def test_a_latent_study_without_proxies_falls_back_to_the_measured_estimates(finish):
    confounders = {name: each | {"role": "confounder"} for name, each in COVARIATES.items()}
    result = finish(plan(confounding="latent", covariates=confounders), sites())
    assert "no_proxies" in warnings(result)
    assert result.primary == "doubly_robust"
    assert result.effects == run(plan(), sites()).effects
