"""A head is one learned function: f(x) + v·g(x), a baseline and an effect, with v = w − p_s."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.scaling import Scaling
from causalrff.common.kernels.spectra import fourier_features
from causalrff.common.models.likelihoods import Loss, outcome_loss
from causalrff.common.records import Array, Record, expect, expect_shape
from causalrff.common.study.plan import Study

LEARNED_FREQUENCIES = 12  # for the baseline, and as many for the effect
FOLDS = 5
DRAWS = 32

# A head's weights have one column for each of these fits, which share their rounds.
FULL = 0
PLAIN_FOLDS = slice(1, 1 + FOLDS)
LOOSE_FOLDS = slice(1 + FOLDS, 1 + 2 * FOLDS)
DRAW_COLUMNS = slice(1 + 2 * FOLDS, 1 + 2 * FOLDS + DRAWS)
OUTCOME_COLUMNS = DRAW_COLUMNS.stop
PROPENSITY_COLUMNS = PLAIN_FOLDS.stop


def directions(study: Study, inputs: int) -> int:
    """How many principal directions a part keeps: always enough for every linear term."""
    frequencies = study.model.frequencies
    return min(inputs + 2 * frequencies, max(inputs + 100, min(400, 200 * frequencies // 256)))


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

    def design(self, features: Array, contrast: Array) -> Array:
        """Ψ: the features, with the effect's multiplied by each row's v."""
        design = features.copy()
        design[:, int(self.baseline_size) :] *= contrast[:, None].astype(features.dtype)
        return design

    def arm_scores(self, features: Array, weights: Array, share: float) -> tuple[Array, Array]:
        """(rows, columns) scores under control and under treatment, from (columns, features)."""
        split = int(self.baseline_size)
        baseline = features[:, :split] @ weights[:, :split].T
        effect = features[:, split:] @ weights[:, split:].T
        return baseline - share * effect, baseline + (1 - share) * effect

    def check(self, study: Study, inputs: int, parts: int) -> None:
        """The plan sets the largest sizes. A private run's heads are smaller."""
        allowed = range(study.model.frequencies + 2 * LEARNED_FREQUENCIES + 1)
        expect_shape("frequencies", self.frequencies, inputs, allowed)
        part = min(max(self.offset.size // parts, 1), 1 + directions(study, inputs))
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

    def outcome_loss(self, study: Study) -> Loss:
        return outcome_loss(study, self.scaling, float(self.outcome.noise))

    def check(self, study: Study) -> None:
        self.scaling.check(study)
        self.outcome.check(study, self.scaling.size, parts=2)
        expect((self.propensity is not None) == (head_count(study) == 2), "the heads are wrong")
        if self.propensity is not None:
            self.propensity.check(study, self.scaling.size, parts=1)

    def each(self) -> list[Head]:
        return [self.outcome] if self.propensity is None else [self.outcome, self.propensity]


def head_count(study: Study) -> int:
    return 2 if study.treatment.probability is None else 1
