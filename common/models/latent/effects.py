"""Outcomes under each arm in the latent model, averaged over what z may be."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causalrff.common.models.latent.elbo import decode, target_losses
from causalrff.common.models.latent.network import BASELINE, Network, Observed, Weights, expand
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array
from causalrff.common.study.plan import Study

DRAWS = 16
METROPOLIS_STEPS = 20


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws of z for each row. All rows use the same noise, so none depends on its neighbours."""

    noise: Array  # (1 + steps, DRAWS, 1, k)
    thresholds: Array  # (steps, DRAWS, 1): logs of uniform numbers

    @classmethod
    def of(cls, study: Study, dimension: int, *, refined: bool) -> Self:
        """With no Metropolis steps, the draws are those of q."""
        steps = METROPOLIS_STEPS if refined and study.model.sampler == "metropolis" else 0
        random = np.random.default_rng([study.seed, int.from_bytes(b"sampler")])
        half = random.standard_normal((1 + steps, DRAWS // 2, 1, dimension))
        half[0] /= np.sqrt(np.mean(half[0] ** 2, axis=0))
        noise = np.concatenate([half, -half], axis=1).astype(np.float32)
        return cls(noise, -random.standard_exponential((steps, DRAWS, 1)))

    def outputs(self, network: Network, weights: Weights, rows: Observed) -> tuple[Array, Array]:
        """(draws, rows, outputs) of the decoder, and the (rows,) share of proposals accepted.

        The steps are independence Metropolis–Hastings: q proposes, and the target is p(z | row).
        """
        mean, sd = rows.encoder_features @ weights.encoder, np.exp(weights.encoder_log_sd)
        prior_mean = rows.confounder_features @ weights.prior

        def propose(noise: Array) -> Array:
            return decode(weights, rows, expand(mean + sd * noise, network.latent_frequencies))

        def log_ratio(noise: Array, outputs: Array) -> Array:
            prior_over_q = 0.5 * np.sum(noise**2 - (mean + sd * noise - prior_mean) ** 2, axis=-1)
            return np.asarray(prior_over_q - target_losses(weights, rows, outputs)[0].sum(axis=-1))

        current, accepted = propose(self.noise[0]), np.zeros(len(mean))
        if len(self.thresholds):
            ratio = log_ratio(self.noise[0], current)
            for noise, threshold in zip(self.noise[1:], self.thresholds, strict=True):
                proposed = propose(noise)
                proposed_ratio = log_ratio(noise, proposed)
                moves = threshold < proposed_ratio - ratio
                current[moves], ratio[moves] = proposed[moves], proposed_ratio[moves]
                accepted += moves.mean(axis=0) / len(self.thresholds)
        return current, accepted


def arm_outcomes(study: Study, network: Network, outputs: Array, share: float) -> Array:
    """(2, rows): the mean outcome under control and under treatment, in the outcome's units."""
    baseline, effect = np.moveaxis(outputs[..., BASELINE:].astype(np.float64), -1, 0)
    scores = np.stack([baseline - share * effect, baseline + (1 - share) * effect])
    if study.outcome.type == "binary":
        return np.asarray(sigmoid(scores).mean(axis=1))
    scaling = network.scaling
    return np.asarray(scaling.outcome_mean + scaling.outcome_sd * scores.mean(axis=1))
