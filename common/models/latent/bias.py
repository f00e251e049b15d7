"""How far apart in z are treated and control patients with the same covariates, and what it costs.

If z given the covariates is N(m, V), and the treatment's logit has the slope γ in m, then the two
arms' means of z differ by δ = Vγ (Tweedie's formula). With e the propensity, arm b's mean is

    u_b = m + (b − e)·δ

The outcome is regressed on each row's own u. Moving it to the other arm's u gives the bias.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causalrff.common.models.latent.measurement import Belief
from causalrff.common.models.likelihoods import BernoulliLikelihood, Likelihood, Linearised, sigmoid
from causalrff.common.records import Array, Record, symmetric, triangle_size

TREATMENT_LINK = BernoulliLikelihood(0.5)
OUTCOME_TERMS = 3  # for each z: u, u², and u times the arm
_ARMS = np.array([0.0, 1.0])


def linearised(link: Likelihood, predictions: Array, targets: Array) -> Linearised:
    """The loss of a `link` for some `targets`, at these very `predictions`."""
    # A path follows its steps by a few logits at a time, and six reach any.
    return link.linearise(np.repeat(predictions[:, None], 6, axis=1), targets)


def hidden_columns(position: Array, arm: Array) -> Array:
    """(..., 3k): the outcome's columns, for a mean `position` (..., k) of z in an `arm` (...)."""
    contrast = (arm - 0.5)[..., None] * position
    position = np.broadcast_to(position, contrast.shape)
    return np.concatenate([position, position**2, contrast], axis=-1)


@dataclass(frozen=True, eq=False)
class MetropolisSampler(Record):
    """Corrects the normal q(z | covariates, arm). All rows use the same random numbers."""

    noise: Array  # (1 + steps, chains)
    thresholds: Array  # (steps, chains): logs of uniform numbers

    @classmethod
    def standard(cls) -> Self:
        """20 steps of 32 chains, in mirrored pairs. No study's seed moves them."""
        random = np.random.default_rng(0)
        half = random.standard_normal((21, 16))
        return cls(np.hstack([half, -half]), np.tile(-random.standard_exponential((20, 16)), 2))

    def refine(self, chance: Array, spread: Array) -> tuple[Array, Array]:
        """(rows, arms) of (u_b − m)/δ, and the (rows,) share of proposals that were accepted.

        The target is N(m, V) times a logistic chance of the arm, which varies along δ alone.

        Args:
            chance: (rows,): e.
            spread: (rows,): γᵀVγ.
        """
        # Averaging a logistic curve over z flattens it by about this factor.
        steeper = 1 / np.sqrt(1 - np.minimum(np.pi * spread / 8, 0.9))[:, None, None]
        sd, chance = np.sqrt(spread + 1e-12)[:, None, None], chance[:, None, None]
        centre, logit = (_ARMS[:, None] - chance) * sd, np.log(chance / (1 - chance))

        def log_ratio(noise: Array) -> Array:
            logits = (2 * _ARMS[:, None] - 1) * steeper * (logit + sd * (centre + noise))
            return np.asarray(np.log(sigmoid(logits) + 1e-300) - centre * noise)

        ratio, accepted = log_ratio(self.noise[0]), np.zeros(len(spread))
        current, total = np.broadcast_to(self.noise[0], ratio.shape), np.zeros(ratio.shape[:2])
        for noise, threshold in zip(self.noise[1:], self.thresholds, strict=True):
            moves = threshold < (proposed := log_ratio(noise)) - ratio
            current, ratio = np.where(moves, noise, current), np.where(moves, proposed, ratio)
            total += current.mean(axis=2)
            accepted += moves.mean(axis=(1, 2))
        steps = len(self.thresholds)
        return (centre[..., 0] + total / steps) / sd[..., 0], accepted / steps


class Separation:
    """The two arms' means of z in some rows.

    Args:
        belief: The rows'.
        predictions: (rows,): the treatment model's, under `TREATMENT_LINK`.
        slopes: (k,): its weights on m.
        error: (k, k): an amount to add to each V.
    """

    def __init__(
        self, belief: Belief, predictions: Array, slopes: Array, error: Array | float = 0.0
    ) -> None:
        self._mean, self._covariance = belief.mean, belief.covariance + error
        self._gamma = slopes / TREATMENT_LINK.sd
        self.chance = np.clip(TREATMENT_LINK.mean(predictions), 1e-9, 1 - 1e-9)
        self.gap = self._covariance @ self._gamma  # (rows, k): δ
        self.steps = _ARMS - self.chance[:, None]  # (rows, arms): (u_b − m)/δ

    @property
    def spread(self) -> Array:
        """(rows,): the variance that the unknown part of z would give the logit."""
        return np.asarray(self.gap @ self._gamma)

    def position(self, arm: Array) -> Array:
        """(rows, k): u, for each row's `arm`."""
        return np.asarray(self._mean + self._step(arm)[:, None] * self.gap)

    def moved(self, weights: Array) -> Array:
        """(rows, arms): how each arm's prediction changes at the other's u, under the `weights`."""
        own = self._mean[:, None] + self.steps[:, :, None] * self.gap[:, None]
        change = hidden_columns(own[:, ::-1], _ARMS) - hidden_columns(own, _ARMS)
        return np.asarray(change @ weights)

    def outcomes(self, link: Likelihood, predictions: Array, weights: Array) -> Array:
        """(rows, arms): mean outcomes if everybody with these covariates had each arm.

        Args:
            link: The outcome's.
            predictions: (rows, arms): for those who do have it.
            weights: The outcome's, on the `hidden_columns`.
        """
        share = np.column_stack([1 - self.chance, self.chance])
        others = link.mean(predictions + self.moved(weights))
        return np.asarray(share * link.mean(predictions) + (1 - share) * others)

    def slopes(self, arm: Array, at: Array, weights: Array) -> tuple[Array, Array, Array]:
        """The slopes of an `arm`'s prediction `at` an arm's u, under the outcome's `weights`.

        They are in the triangle of V, in the treatment's prediction, and in its weights on m.
        """
        linear, square, contrast = weights.reshape(OUTCOME_TERMS, -1)
        by_u = linear + 2 * square * self.position(at) + np.outer(arm - 0.5, contrast)
        by_gap = by_u * self._step(at)[:, None]
        entries = symmetric(np.eye(triangle_size(len(linear)))) @ self._gamma
        return (
            by_gap @ entries.T,
            -np.sum(by_u * self.gap, axis=1) * self.chance_slope,
            np.einsum("ijk,ik->ij", self._covariance, by_gap) / TREATMENT_LINK.sd,
        )

    @property
    def chance_slope(self) -> Array:
        """(rows,): that of e, in the treatment's prediction."""
        return np.asarray(self.chance * (1 - self.chance) / TREATMENT_LINK.sd)

    def _step(self, arm: Array) -> Array:
        return np.asarray(np.where(arm == 1, self.steps[:, 1], self.steps[:, 0]))
