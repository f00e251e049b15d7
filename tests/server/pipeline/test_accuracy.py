"""Accuracy in worlds whose truth is known: small versions of docs/benchmarks.md."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.worlds import FAMILY_WORLDS, continuous, family_world, proxy_world, shift_world

TRANSFERS = ("learned", "pooled", "none")


def errors(worlds, confounding, transfers=TRANSFERS):
    """Mean √PEHE for each way to transfer."""
    found = [
        [world.root_pehe(world.fit(confounding, model={"transfer": each})) for each in transfers]
        for world in worlds
    ]
    return np.mean(found, axis=0)


def bias(worlds, confounding):
    found = [w.fit(confounding).effects["causalrff"].estimate - w.average_effect for w in worlds]
    return abs(np.mean(found))


@pytest.mark.slow
def test_with_two_families_transfer_beats_both_and_its_factors_find_the_families():
    rows, families = FAMILY_WORLDS["6 sites of 150 rows, two families"]
    worlds = [family_world(seed, rows, families) for seed in range(3)]
    learned, pooled, alone = errors(worlds, "measured")
    assert learned < 0.95 * min(pooled, alone)
    factors, kin = (
        np.array(worlds[0].fit().results.transfer.factors),
        np.equal.outer(*[families] * 2),
    )
    assert factors[kin].min() > 0.5 > factors[~kin].max()


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILY_WORLDS)
@pytest.mark.long
def test_learned_transfer_is_within_a_tenth_of_the_better_of_pooling_and_going_alone(name):
    worlds = [family_world(seed, *FAMILY_WORLDS[name]) for seed in range(20)]
    learned, pooled, alone = errors(worlds, "measured")
    assert learned <= 1.1 * min(pooled, alone)


@pytest.mark.slow
def test_latent_gains_from_like_sources_and_is_not_misled_by_shifted_ones():
    seeds = range(3)
    learned, pooled = errors([shift_world(seed, 0) for seed in seeds], "latent", TRANSFERS[:2])
    assert learned <= 1.1 * pooled
    assert learned < errors([shift_world(seed, 0, 1) for seed in seeds], "latent", ["learned"])
    assert errors([shift_world(seed, 4) for seed in seeds], "latent", ["learned"]) < 1.1 * learned


@pytest.mark.parametrize("seeds", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_latent_removes_most_of_the_bias_that_noisy_proxies_leave(seeds):
    worlds = [proxy_world(seed) for seed in range(seeds)]
    assert bias(worlds, "latent") <= 0.2 * bias(worlds, "measured")


@pytest.mark.slow
def test_declared_confounders_and_proxies_work_together():
    worlds = [proxy_world(seed, confounders=10) for seed in range(3)]
    assert bias(worlds, "latent") < bias(worlds, "measured") / 4


def test_with_every_covariate_a_confounder_latent_agrees_with_measured():
    world = family_world(0, [200, 200], [0, 0], correlation=0.5)
    world = replace(world, covariates=continuous(6, role="confounder"))
    latent, measured = world.fit("latent"), world.fit()
    assert latent.effects["causalrff"].estimate == pytest.approx(
        measured.effects["doubly_robust"].estimate, abs=measured.effects["doubly_robust"].std_error
    )
    np.testing.assert_allclose(world.predicted_effects(latent), world.predicted_effects(measured))


@pytest.mark.slow
def test_error_keeps_falling_as_rows_grow():
    small, large = (family_world(0, [rows] * 3, [0] * 3, inputs=20) for rows in (1000, 20_000))
    assert large.root_pehe(large.fit()) < 0.145 < small.root_pehe(small.fit()) / 2
