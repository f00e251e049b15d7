"""Outcomes under each arm in a format 1 latent model, averaged over what z may be."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causalrff.common.models.format1.network import (
    BASELINE,
    EFFECT,
    Network,
    Observed,
    Weights,
    expand,
)
from causalrff.common.models.likelihoods import bernoulli_loss, sigmoid
from causalrff.common.records import Array
from causalrff.common.study.plan import Study

# Format 1 did not store these, so they can never change.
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

    def outputs(self, network: Network, weights: Weights, rows: Observed) -> Array:
        """(draws, rows, outputs) of the `network`'s decoder, with these `weights`, on some `rows`.

        The steps are independence Metropolis–Hastings: q proposes, and the target is p(z | row).
        """
        mean, sd = rows.encoder_features @ weights.encoder, np.exp(weights.encoder_log_sd)
        prior_mean = rows.confounder_features @ weights.prior

        def propose(noise: Array) -> Array:
            return _decode(weights, rows, expand(mean + sd * noise, network.latent_frequencies))

        def log_ratio(noise: Array, outputs: Array) -> Array:
            prior_over_q = 0.5 * np.sum(noise**2 - (mean + sd * noise - prior_mean) ** 2, axis=-1)
            return np.asarray(prior_over_q - _target_losses(weights, rows, outputs).sum(axis=-1))

        current = propose(self.noise[0])
        if len(self.thresholds):
            ratio = log_ratio(self.noise[0], current)
            for noise, threshold in zip(self.noise[1:], self.thresholds, strict=True):
                proposed = propose(noise)
                proposed_ratio = log_ratio(noise, proposed)
                moves = threshold < proposed_ratio - ratio
                current[moves], ratio[moves] = proposed[moves], proposed_ratio[moves]
        return current


def arm_outcomes(study: Study, network: Network, outputs: Array, share: float) -> Array:
    """(2, rows): the mean outcome under control and under treatment, in the outcome's units."""
    baseline, effect = np.moveaxis(outputs[..., BASELINE:].astype(np.float64), -1, 0)
    scores = np.stack([baseline - share * effect, baseline + (1 - share) * effect])
    if study.outcome.kind.is_risk:
        return np.asarray(sigmoid(scores).mean(axis=1))
    scaling = network.scaling
    return np.asarray(scaling.outcome_mean + scaling.outcome_sd * scores.mean(axis=1))


def _decode(weights: Weights, rows: Observed, features: Array) -> Array:
    outputs: Array = features @ weights.decoder
    if len(weights.direct):
        outputs += rows.confounder_features @ weights.direct
    return outputs


def _target_losses(weights: Weights, rows: Observed, outputs: Array) -> Array:
    """Minus each target's log likelihood."""
    scores = outputs[..., :EFFECT].copy()
    scores[..., -1] += rows.contrast * outputs[..., EFFECT]
    residual = scores - rows.targets
    normal = 0.5 * (residual * (residual * np.exp(-2 * weights.log_sd))) + weights.log_sd
    losses = np.where(rows.normal, normal, bernoulli_loss(scores, rows.targets)[0])
    return np.asarray(losses * rows.present)
