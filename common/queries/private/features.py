"""The features of a private run: the inputs, and a few Fourier waves that the data call for."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.models.format1.heads import Head, scaled_likelihood, treatment_likelihood
from causalrff.common.models.format1.scaling import Scaling
from causalrff.common.privacy.exact import snap
from causalrff.common.records import Array, Record, expect_shape
from causalrff.common.study.plan import Study

# Clipping shares a row's length among its features, and this gives the effect's their part of it.
EFFECT_GAIN = 1.5
MOST_WAVES = 20


@dataclass(frozen=True, eq=False)
class Waves(Record):
    """cos t − e and sin t − e·t, at phases t.

    With e = exp(−var t / 2) that is what a line leaves of each wave, if the inputs are normal.
    """

    frequencies: Array  # (inputs, waves)
    damping: Array  # (waves,): e

    def __call__(self, inputs: Array) -> Array:
        """(rows, 2·waves), from snapped inputs."""
        phases = (inputs @ snap(self.frequencies)).astype(np.float32)  # for a faster cosine
        return np.hstack([np.cos(phases) - self.damping, np.sin(phases) - self.damping * phases])

    def check(self, inputs: int, most: int) -> None:
        expect_shape("frequencies", self.frequencies, inputs, range(most + 1))
        expect_shape("damping", self.damping, self.frequencies.shape[1])


def most_waves(study: Study) -> int:
    return min(MOST_WAVES, study.model.frequencies)


@dataclass(frozen=True, eq=False)
class PrivateBasis(Record):
    """A constant, and then the rotated inputs and waves. Every head has these features."""

    scaling: Scaling
    waves: Waves
    rotation: Array  # (inputs + 2·waves, features)
    offset: Array  # (features,); the constant has only this

    @property
    def size(self) -> int:
        return len(self.offset)

    def features(self, study: Study, covariates: Array) -> Array:
        """(rows, features), snapped."""
        inputs = snap(self.scaling.inputs(study, covariates))
        rotated = np.hstack([inputs, snap(self.waves(inputs))]) @ snap(self.rotation)
        return snap(rotated + self.offset)

    def head(self, parts: int, noise: float = 1.0) -> Head:
        """The same features in the form that a model keeps."""
        frequencies, damping = self.waves.frequencies, self.waves.damping
        inputs, waves = frequencies.shape
        rotation = self.rotation.copy()
        cosines, sines = np.split(rotation[inputs:], [waves])
        rotation[:inputs] -= (frequencies * damping) @ sines
        offset = self.offset - damping @ cosines
        gains = (1, EFFECT_GAIN)[:parts]
        return Head(
            frequencies=frequencies,
            rotation=np.hstack([gain * rotation for gain in gains]),
            offset=np.concatenate([gain * offset for gain in gains]),
            baseline_size=np.array(self.size),
            noise=np.array(noise),
        )

    def check(self, study: Study) -> None:
        self.scaling.check(study)
        self.waves.check(self.scaling.size, most_waves(study))
        raw = self.scaling.size + 2 * len(self.waves.damping)
        expect_shape("rotation", self.rotation, raw, 1 + raw)
        expect_shape("offset", self.offset, 1 + raw)


@dataclass(frozen=True, eq=False)
class PrivateModel(Record):
    """One site's heads as they stand. Requests that need the model extend it."""

    basis: PrivateBasis
    outcome: Array  # (2, features): the baseline's weights, and the effect's
    propensity: Array  # (features,), or (0,) in a trial
    share: Array  # (): the site's treated share, as the coordinator has it from noisy counts

    def outcomes(self, study: Study, features: Array, treatment: Array) -> Array:
        """Mean outcomes at treatments that broadcast against (rows,)."""
        baseline, effect = snap(self.outcome) @ features.T
        scores = baseline + EFFECT_GAIN * (treatment - self.share) * effect
        return scaled_likelihood(study, self.basis.scaling).mean(scores)

    def chances(self, study: Study, features: Array) -> Array:
        """(rows,): each one's probability of treatment."""
        if study.treatment.probability is not None:
            return np.full(len(features), study.treatment.probability)
        return treatment_likelihood(self.basis.scaling).mean(features @ snap(self.propensity))

    def check(self, study: Study) -> None:
        self.basis.check(study)
        size = self.basis.size
        expect_shape("outcome", self.outcome, 2, size)
        expect_shape("propensity", self.propensity, size * (study.treatment.probability is None))
        expect_shape("share", self.share)
