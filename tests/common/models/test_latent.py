"""The latent model's samplers and effects, against integrals on a grid."""

import numpy as np
import pytest
from scipy.special import softmax

from benchmarks.worlds import proxy_world
from causalrff.common.models.latent import effects
from causalrff.common.models.latent.elbo import decode, target_losses
from causalrff.common.models.latent.network import BASELINE, expand
from causalrff.server.pipeline.describe import describe
from causalrff.server.pipeline.latent import build_network
from tests.server.pipeline.bench import session_of


def test_metropolis_steps_mend_a_wrong_encoder(monkeypatch):
    monkeypatch.setattr(effects, "DRAWS", 2000)
    world = proxy_world(0, [20], confounders=2)
    session = session_of(world, "latent", model={"latent_dim": 1, "sampler": "metropolis"})
    network, _ = build_network(session, describe(session))
    (site,) = world.sites
    rows = network.observe(session.study, site.covariates, site.treatment, site.outcome, 0.5)
    # The encoder stays at N(0, 1) for every row, whatever the row says.
    weights = network.unpack(np.zeros(network.size))
    weights.decoder[1], weights.prior[0] = 0.4, 0.3

    grid = np.linspace(-6, 6, 601)[:, None, None] * np.ones((20, 1))
    outputs = decode(weights, rows, expand(grid, network.latent_frequencies))
    surprise = 0.5 * (grid - rows.confounder_features @ weights.prior)[..., 0] ** 2
    posterior = softmax(-surprise - target_losses(weights, rows, outputs)[0].sum(axis=2), axis=0)
    exact = np.sum(posterior * outputs[..., BASELINE], axis=0)

    def sampled(refined):
        sampler = effects.Sampler.of(session.study, 1, refined=refined)
        draws, accepted = sampler.outputs(network, weights, rows)
        return np.abs(draws[..., BASELINE].mean(axis=0) - exact).mean(), accepted.mean()

    (plain, _), (refined, acceptance) = sampled(False), sampled(True)
    assert refined < 0.02 < 0.15 < plain
    assert 0.2 < acceptance < 0.9


@pytest.mark.parametrize("binary", [False, True])
def test_patients_effects_average_to_the_study_s_effect(binary):
    world = proxy_world(1, [400], binary=binary)
    result = world.fit("latent")
    (site,) = world.sites
    predicted = result.model.predict(site.covariates, world.names[0])
    overall = result.effects["causalrff"]
    assert predicted.effect.mean() == pytest.approx(overall.estimate, rel=0.05)
    assert overall.ci_low < world.average_effect < overall.ci_high
    # A patient's prediction does not depend on who else is in the file.
    alone = result.model.predict(site.covariates[7:8], world.names[0])
    assert alone.effect[0] == pytest.approx(predicted.effect[7], abs=1e-6)


def test_a_gap_between_sites_outcomes_moves_their_predictions_and_no_effect():
    plain, apart = (proxy_world(2, [200, 200]) for _ in range(2))
    apart.sites[0].outcome[:] += 30
    results = [world.fit("latent") for world in (plain, apart)]
    near, far = (result.effects["causalrff"] for result in results)
    assert far.estimate == pytest.approx(near.estimate, abs=near.std_error / 3)
    near, far = (r.model.predict(plain.test.covariates, plain.names[0]) for r in results)
    assert np.mean(far.outcome_control - near.outcome_control) == pytest.approx(30, abs=0.1)
