"""A head is one learned function: f(x) + v·g(x), a baseline and an effect, with v = w − p_s."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.spectra import fourier_features
from causalrff.common.models.format1.scaling import Scaling
from causalrff.common.models.likelihoods import BernoulliLikelihood, Likelihood, likelihood
from causalrff.common.records import Array, Record, expect, expect_shape
from causalrff.common.study.plan import Study


def scaled_likelihood(study: Study, scaling: Scaling) -> Likelihood:
    """That of the `study`'s outcome, under a `scaling`."""
    name = study.outcome.kind.likelihood
    return likelihood(name, float(scaling.outcome_mean), float(scaling.outcome_sd))


def treatment_likelihood(scaling: Scaling) -> Likelihood:
    """That of the treatment, under a `scaling`."""
    return BernoulliLikelihood(float(scaling.treated_share))


@dataclass(frozen=True, eq=False)
class Head(Record):
    """Features whose weights have the prior N(0, I): the baseline's first, then the effect's."""

    frequencies: Array  # (inputs, B)
    rotation: Array  # (inputs + 2B, features)
    offset: Array  # (features,); an intercept has only this
    baseline_size: Array  # ()
    noise: Array  # (), the standardised target's variance about the head

    @property
    def size(self) -> int:
        return len(self.offset)

    def features(self, inputs: Array) -> Array:
        """(rows, features), in the precision of the inputs."""
        raw = np.hstack([inputs, fourier_features(inputs, self.frequencies)])
        features: Array = raw @ self.rotation
        features += self.offset
        return features

    def arm_scores(self, features: Array, weights: Array, share: float) -> tuple[Array, Array]:
        """(rows, columns) scores under control and under treatment, from (columns, features)."""
        split = int(self.baseline_size)
        baseline = features[:, :split] @ weights[:, :split].T
        effect = features[:, split:] @ weights[:, split:].T
        return baseline - share * effect, baseline + (1 - share) * effect

    def check(self, inputs: int, parts: int) -> None:
        """Raise `MalformedError` unless it has so many `inputs` and `parts`."""
        expect_shape("frequencies", self.frequencies, inputs, range(2**13))
        part = max(self.offset.size // parts, 1)
        raw = inputs + 2 * self.frequencies.shape[1]
        expect_shape("rotation", self.rotation, raw, parts * part)
        expect_shape("offset", self.offset, parts * part)
        expect_shape("baseline_size", self.baseline_size)
        expect_shape("noise", self.noise)
        expect(self.baseline_size == part and self.noise > 0, "a head is out of range")


@dataclass(frozen=True, eq=False)
class Heads(Record):
    """All that turns a site's rows into designs. A trial has no propensity head."""

    scaling: Scaling
    outcome: Head
    propensity: Head | None

    def check(self, study: Study) -> None:
        """Raise `MalformedError` unless they fit the `study`."""
        self.scaling.check(study)
        self.outcome.check(self.scaling.size, parts=2)
        expect(
            (self.propensity is None) == bool(study.treatment.probability), "the heads are wrong"
        )
        if self.propensity is not None:
            self.propensity.check(self.scaling.size, parts=1)
