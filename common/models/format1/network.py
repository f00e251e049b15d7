"""A format 1 latent model's features and the layout of its weights.

With x the proxies, c the measured confounders and v = w − p_s, the model is

    z | c ~ N(m(c), I)    x | z, c    w | z, c    y | w, z, c with mean or logit f + v·g

and q(z | x, c, w, y) is a normal encoder. Each function is linear in `expand` of its inputs.
"""

import math
from dataclasses import dataclass

import numpy as np

from causalrff.common.kernels.spectra import fourier_features
from causalrff.common.models.format1.heads import scaled_likelihood, treatment_likelihood
from causalrff.common.models.format1.scaling import Scaling, encode, proxy_mask
from causalrff.common.records import Array, Record, expect, expect_shape
from causalrff.common.study import limits
from causalrff.common.study.plan import Study

# Format 1 did not store these, so they can never change.
FREQUENCIES = 32
WAVE_AMPLITUDE = 0.3 / math.sqrt(FREQUENCIES)

# The decoder's outputs are the proxies, the treatment, and then these.
BASELINE, EFFECT = -2, -1


def expand(points: Array, frequencies: Array) -> Array:
    """[1, t/√dim(t), 0.3·φ(t)] along the last axis."""
    size = points.shape[-1]
    features = np.empty((*points.shape[:-1], 1 + size + 2 * frequencies.shape[1]), points.dtype)
    features[..., 0] = 1
    features[..., 1 : 1 + size] = points / math.sqrt(max(size, 1))
    np.multiply(
        fourier_features(points, frequencies), WAVE_AMPLITUDE, out=features[..., 1 + size :]
    )
    return features


@dataclass(frozen=True, eq=False)
class Weights:
    """Views into one site's flat vector of weights."""

    encoder: Array  # (encoder features, k): the mean of q
    encoder_log_sd: Array  # (k,)
    decoder: Array  # (latent features, outputs)
    direct: Array  # (confounder features, outputs)
    prior: Array  # (confounder features, k): m(c)
    log_sd: Array  # (proxies + 2,): of each target; a Bernoulli one ignores its own


@dataclass(frozen=True, eq=False)
class Observed:
    """Rows as the latent model takes them. The targets are the proxies, treatment and outcome."""

    encoder_features: Array  # (rows, encoder features)
    confounder_features: Array  # (rows, confounder features)
    targets: Array  # (rows, proxies + 2)
    present: Array  # (rows, proxies + 2): 0 at a gap, else 1
    contrast: Array  # (rows,)
    normal: Array  # the targets that are normal; the others are Bernoulli


@dataclass(frozen=True, eq=False)
class Network(Record):
    scaling: Scaling
    input_sd: Array  # (inputs,), of u
    proxies: Array  # (proxies,): which inputs they are
    encoder_frequencies: Array  # (inputs + 2, FREQUENCIES)
    latent_frequencies: Array  # (k, FREQUENCIES)
    confounder_frequencies: Array  # (confounders, FREQUENCIES), or (0, 0)

    @property
    def dimension(self) -> int:
        """k"""
        return len(self.latent_frequencies)

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self._shapes())

    def unpack(self, flat: Array) -> Weights:
        views, start = [], 0
        for shape in self._shapes():
            views.append(flat[start : (start := start + math.prod(shape))].reshape(shape))
        return Weights(*views)

    def _shapes(self) -> list[tuple[int, ...]]:
        encoder, latent, confounder = (
            len(table) + 2 * table.shape[1]
            for table in (
                self.encoder_frequencies,
                self.latent_frequencies,
                self.confounder_frequencies,
            )
        )
        k, outputs = self.dimension, len(self.proxies) + 3
        return [
            (1 + encoder, k),
            (k,),
            (1 + latent, outputs),
            (confounder, outputs),
            (confounder, k),
            (outputs - 1,),
        ]

    def observe(
        self, study: Study, covariates: Array, treatment: Array, outcome: Array, share: float
    ) -> Observed:
        loss, columns = scaled_likelihood(study, self.scaling), self.scaling.columns(study)
        standard = self.scaling.inputs(study, covariates) / self.input_sd
        arm = treatment_likelihood(self.scaling).standardise(treatment)
        everything = np.column_stack([standard, arm, loss.standardise(outcome)]).astype(np.float32)
        confounders = np.delete(standard, self.proxies, axis=1).astype(np.float32)
        proxies = [columns[index] for index in self.proxies]
        normal = np.array([column.kind == "continuous" for column in proxies])
        raw = encode(proxies, covariates)
        values = np.where(normal, standard[:, self.proxies], np.nan_to_num(raw))
        target = loss.standardise(outcome) if loss.is_quadratic else outcome
        return Observed(
            encoder_features=expand(everything, self.encoder_frequencies),
            confounder_features=expand(confounders, self.confounder_frequencies)[:, 1:].copy(),
            targets=np.column_stack([values, treatment, target]).astype(np.float32),
            present=np.column_stack([~np.isnan(raw), np.ones((len(raw), 2))]).astype(np.float32),
            contrast=(treatment - share).astype(np.float32),
            normal=np.append(normal, [False, loss.is_quadratic]),
        )

    def check(self, study: Study) -> None:
        self.scaling.check(study)
        inputs = self.scaling.size
        expect_shape("input_sd", self.input_sd, inputs)
        expect(np.all(self.input_sd > 0), "a scale is not positive")
        proxies = np.flatnonzero(proxy_mask(study, self.scaling.columns(study)))
        whole = self.proxies.dtype.kind == "i"
        expect(whole and np.array_equal(self.proxies, proxies), "the proxies are not the plan's")
        expect_shape("encoder_frequencies", self.encoder_frequencies, inputs + 2, FREQUENCIES)
        dimensions = range(1, limits.MAX_LATENT_DIM + 1)
        expect_shape("latent_frequencies", self.latent_frequencies, dimensions, FREQUENCIES)
        confounders = inputs - len(proxies)
        count = FREQUENCIES if confounders else 0
        expect_shape("confounder_frequencies", self.confounder_frequencies, confounders, count)
