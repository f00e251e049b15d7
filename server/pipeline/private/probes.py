"""The frequencies at which a scan looks."""

from collections.abc import Sequence

import numpy as np

from causalrff.common.kernels.spectra import KERNELS
from causalrff.common.queries.private.features import PrivateModel
from causalrff.common.queries.private.gradients import PROBES
from causalrff.common.records import Array
from causalrff.server.pipeline.private.basis import covariance_power
from causalrff.server.pipeline.private.census import NoisyCensus
from causalrff.server.pipeline.session import Session

SLOW = 0.9
NEARBY = 0.8


class Probes:
    """Where to look. Frequencies are for whitened inputs."""

    def __init__(
        self, session: Session, census: NoisyCensus, models: Sequence[PrivateModel]
    ) -> None:
        self._kernel = KERNELS[session.study.model.kernel]
        self._random, self._root = session.random("probes"), covariance_power(census, 0.5)
        weights = np.average([m.outcome for m in models], axis=0, weights=census.rows)
        self._slopes = (models[0].basis.rotation @ weights.T)[: len(self._root)] + 1e-12
        strength = np.abs(self._slopes).sum(axis=1)
        columns = census.scaling.columns(session.study)
        self._continuous = np.array([column.kind == "continuous" for column in columns])
        importance = (strength / strength.mean() + 0.5) * np.where(self._continuous, 3, 1)
        self._importance = importance / importance.sum()

    def axes(self) -> Array:
        """A slow wave along each of the leading continuous columns: about its square and cube."""
        leading = np.argsort(-self._importance * self._continuous)[:PROBES]
        return self._directed(np.eye(len(self._root))[:, leading[self._continuous[leading]]], SLOW)

    def first(self) -> Array:
        """Along the fitted slopes, and at random."""
        fitted = [self._directed(self._slopes, length) for length in (1.0, 2.0)]
        return np.hstack([*fitted, self.drawn(PROBES - 4)])

    def around(self, candidates: Array, fresh: int) -> Array:
        """A probe near a wave tells far more of it than one at random."""
        centres = candidates[:, np.arange(PROBES - fresh) % candidates.shape[1]]
        steps = self.drawn(PROBES - fresh)
        near = centres + NEARBY * steps / np.linalg.norm(steps, axis=0)
        return np.hstack([near, self.drawn(fresh)])

    def drawn(self, count: int) -> Array:
        """From the kernel's spectrum, in a few columns each: curvature seldom involves many."""
        random, inputs = self._random, len(self._root)
        drawn = self._kernel.frequencies(random, inputs, count)
        for column in drawn.T:
            size = min(inputs, int(random.choice([2, 3, 6, 12])))
            used = random.choice(inputs, size, replace=False, p=self._importance)
            column[np.setdiff1d(np.arange(inputs), used)] = 0
        return self._directed(drawn, random.uniform(1.3, 2.2, count))

    def _directed(self, slopes: Array, lengths: Array | float) -> Array:
        directions = self._root @ slopes
        return np.asarray(directions * lengths / np.linalg.norm(directions, axis=0))
