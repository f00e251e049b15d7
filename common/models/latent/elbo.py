"""Minus the evidence lower bound, and its gradient by reparameterisation."""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.spectra import phase_slopes
from causalrff.common.models.latent.network import (
    BASELINE,
    EFFECT,
    Network,
    Observed,
    Weights,
    expand,
)
from causalrff.common.models.likelihoods import bernoulli_loss
from causalrff.common.records import Array


def decode(weights: Weights, rows: Observed, features: Array) -> Array:
    """(draws, rows, outputs), from the features of each draw of z."""
    outputs: Array = features @ weights.decoder
    if len(weights.direct):
        outputs += rows.confounder_features @ weights.direct
    return outputs


def target_losses(weights: Weights, rows: Observed, outputs: Array) -> tuple[Array, Array, Array]:
    """Minus each target's log likelihood, with its slopes in the target's score and its log sd."""
    scores = outputs[..., :EFFECT].copy()
    scores[..., -1] += rows.contrast * outputs[..., EFFECT]
    loss, slope = bernoulli_loss(scores, rows.targets)
    residual = scores - rows.targets
    normal_slope = residual * np.exp(-2 * weights.log_sd)
    squared = residual * normal_slope
    loss = np.where(rows.normal, 0.5 * squared + weights.log_sd, loss)
    slope = np.where(rows.normal, normal_slope, slope)
    return loss * rows.present, slope * rows.present, (1 - squared) * (rows.present * rows.normal)


@dataclass(frozen=True, eq=False)
class RowTerms:
    """Each row's loss, and its gradient as features times slopes. Draws come in one ± pair."""

    rows: Observed
    loss: Array  # (rows,)
    latent_features: Array  # (2, rows, latent features)
    by_mean: Array  # (rows, k)
    by_encoder_log_sd: Array  # (rows, k)
    by_output: Array  # (2, rows, outputs)
    by_prior_mean: Array  # (rows, k)
    by_log_sd: Array  # (rows, targets)

    def total(self, row_weights: Array) -> tuple[Array, Array]:
        """The weighted loss, and its gradient as a flat vector in the order of `Weights`."""
        rows, each = self.rows, row_weights[:, None]
        by_output = self.by_output * each
        blocks = [
            rows.encoder_features.T @ (self.by_mean * each),
            row_weights @ self.by_encoder_log_sd,
            np.sum(self.latent_features.swapaxes(1, 2) @ by_output, axis=0),
            rows.confounder_features.T @ (by_output[0] + by_output[1]),
            rows.confounder_features.T @ (self.by_prior_mean * each),
            row_weights @ self.by_log_sd,
        ]
        return row_weights @ self.loss, np.concatenate([block.ravel() for block in blocks])


def row_terms(network: Network, weights: Weights, rows: Observed, noise: Array) -> RowTerms:
    """`noise` is (rows, k) standard normal draws, each used with both signs."""
    k = network.dimension
    mean = rows.encoder_features @ weights.encoder
    sd = np.exp(weights.encoder_log_sd)
    jitter = sd * noise
    features = expand(np.stack([mean + jitter, mean - jitter]), network.latent_frequencies)
    outputs = decode(weights, rows, features)
    loss, slope, by_log_sd = target_losses(weights, rows, outputs)

    by_output = np.empty_like(outputs)
    np.multiply(slope, 0.5, out=by_output[..., :EFFECT])
    by_output[..., EFFECT] = by_output[..., BASELINE] * rows.contrast
    by_z = by_output @ (weights.decoder[1 : 1 + k].T / math.sqrt(k))
    by_wave = by_output @ weights.decoder[1 + k :].T
    by_z += phase_slopes(features[..., 1 + k :], by_wave) @ network.latent_frequencies.T

    offset = mean - rows.confounder_features @ weights.prior
    divergence = 0.5 * (np.sum(offset**2, axis=1) + np.sum(sd**2 - 1 - 2 * weights.encoder_log_sd))
    return RowTerms(
        rows=rows,
        loss=0.5 * (loss[0] + loss[1]).sum(axis=1) + divergence,
        latent_features=features,
        by_mean=by_z[0] + by_z[1] + offset,
        by_encoder_log_sd=(by_z[0] - by_z[1]) * jitter + (sd**2 - 1),
        by_output=by_output,
        by_prior_mean=-offset,
        by_log_sd=0.5 * (by_log_sd[0] + by_log_sd[1]),
    )
