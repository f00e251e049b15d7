"""The worlds are what they say, so that a figure measured in them means something."""

from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks import hard_worlds, public_worlds
from benchmarks.named_worlds import GROUPS, HARD, WORLDS
from benchmarks.random_worlds import DESIGNS


def pooled(world, name):
    return np.concatenate([getattr(site, name) for site in world.sites])


def crude(world):
    outcome, treated = pooled(world, "outcome"), pooled(world, "treatment") == 1
    return np.nanmean(outcome[treated]) - np.nanmean(outcome[~treated])


@pytest.mark.parametrize("name", HARD)
def test_the_stated_truth_is_the_mean_effect_of_many_patients(name):
    worlds = [HARD[name](seed) for seed in range(10)]
    effects = np.concatenate([pooled(world, "effect") for world in worlds])
    allowed = 4 * effects.std() / np.sqrt(len(effects)) + 1e-9
    assert effects.mean() == pytest.approx(worlds[0].truth, abs=allowed)


@pytest.mark.parametrize("name", [name for name in HARD if not name.startswith("wards")])
def test_a_hard_world_is_confounded(name):
    world = HARD[name](0)
    assert abs(crude(world) - world.truth) > 0.4


@pytest.mark.parametrize("name", [*HARD, "random-rules", "binary-products", "random-skewed"])
def test_the_seed_decides_the_rows_and_the_plan_is_valid(name):
    first, again, other = (WORLDS[name](seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(pooled(first, "outcome"), pooled(again, "outcome"))
    assert first.sites[0].covariates[0, 1] != other.sites[0].covariates[0, 1]
    assert len(first.study().covariates) == first.test.covariates.shape[1]


def test_codes_and_gaps_spoil_only_the_main_confounder():
    plain = pooled(hard_worlds.plain(0), "covariates")
    changed = {
        name: pooled(HARD[name](0), "covariates") != plain for name in ("codes", "gaps", "site-gap")
    }
    assert not any(cells[:, 1:].any() for cells in changed.values())
    assert changed["codes"].sum() == 15
    assert changed["gaps"][:, 0].mean() == pytest.approx(0.3, abs=0.04)
    missing = [np.isnan(site.covariates[:, 0]).mean() for site in hard_worlds.site_gap(0).sites]
    assert missing == [0, 0, 1]


def test_those_who_keep_their_outcome_gain_less_than_everybody():
    world = hard_worlds.lost_outcomes(0)
    stayed = ~np.isnan(pooled(world, "outcome"))
    assert pooled(world, "effect")[stayed].mean() == pytest.approx(0.62, abs=0.08)


def test_each_site_treats_five_whole_wards_of_its_ten():
    world = hard_worlds.wards(0)
    assert world.study().cluster
    for cohort in world.cohorts().values():
        shares = np.bincount(cohort.cluster, cohort.treatment) / np.bincount(cohort.cluster)
        assert sorted(shares) == [0] * 5 + [1] * 5


@pytest.mark.parametrize("name", ["random-rules", "binary-products", "random-skewed"])
def test_a_design_s_population_has_the_surfaces_of_its_study(name):
    world, population = DESIGNS[name].world(3), DESIGNS[name].population(3)
    for values in ("control", "treated"):
        few, many = pooled(world, values), getattr(population[0], values)
        assert few.mean() == pytest.approx(many.mean(), abs=4 * many.std() / np.sqrt(len(few)))
        assert few.std() == pytest.approx(many.std(), rel=0.1)


@pytest.mark.skipif(
    not (find_spec("causallib") and find_spec("causaldata")), reason="run `make .venv/datasets`"
)
def test_public_data_keep_their_known_sizes_and_crude_differences():
    acic, lalonde, nhefs = (make(0) for make in GROUPS["public"].values())
    assert (len(acic.sites), pooled(acic, "covariates").shape) == (4, (4802, 58))
    assert pooled(lalonde, "treatment").sum() == 185
    assert crude(lalonde) == pytest.approx(-8498, abs=1)
    assert crude(nhefs) == pytest.approx(2.54, abs=0.005)
    np.testing.assert_array_equal(
        pooled(public_worlds.nhefs(1), "outcome"), pooled(nhefs, "outcome")
    )
