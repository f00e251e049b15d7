"""The rounds that look for what a fit has missed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalrff.common.queries.private.features import PrivateModel, most_waves
from causalrff.common.queries.private.gradients import BEND, PROBES, SCAN, Scan, ScanRequest
from causalrff.common.records import Array
from causalrff.server.pipeline.private.basis import waves_at
from causalrff.server.pipeline.private.census import NoisyCensus
from causalrff.server.pipeline.private.probes import Probes
from causalrff.server.pipeline.private.pursuit import Pursuit, overlap
from causalrff.server.pipeline.private.replies import ask_each
from causalrff.server.pipeline.session import Session

MOST_SEARCHED_SITES = 20  # the largest have their spectra searched alone, as well as pooled
MOST_BENDS, MOST_PURSUED = 8, 12
LEAST_BEND = (
    0.015  # of the residuals' variance: a fainter curve would add more noise than it is worth
)
# After each scan: how many doubtful waves the next one looks into, and how many of its probes roam.
_LOOKS = ((5, PROBES // 3), (2, PROBES // 8), (0, 0))
FAINTEST = 30.0  # the χ², in the first scan, of a wave that may well be missed or misplaced
CURVATURE = 0.2  # of the residuals' variance: a typical share for the effect's waves to explain


@dataclass(frozen=True)
class Search:
    frequencies: Array  # (inputs, waves), for whitened inputs
    # (2, 1 + sites): how much of typical curvature would be missed, in the baseline and the effect,
    # if all sites shared it, and if one site had it alone.
    blindness: Array


class Scanner:
    """Its signals are the baseline's and then the effect's, each pooled and then site by site."""

    def __init__(
        self, session: Session, census: NoisyCensus, models: Sequence[PrivateModel], misfit: float
    ) -> None:
        """`misfit` is the residuals' standard deviation, in the outcome's units."""
        self._session, self._census, self._models = session, census, models
        self._probes, rows = Probes(session, census, models), census.rows
        self._largest = np.argsort(-rows)[: MOST_SEARCHED_SITES if len(rows) > 1 else 0]
        self._mixes = np.vstack([rows / np.linalg.norm(rows), np.eye(len(rows))[self._largest]])
        # Hard clipping finds a wave with the least noise, but puts false ones in a binary outcome.
        binary = session.study.outcome.type == "binary"
        self._reach, power, gain = (1.0, misfit**2, misfit) if binary else (0.8 * misfit, 0.6, 0.72)
        # The baseline's waves are taken to explain a tenth of what has been explained so far.
        explained = (census.scaling.outcome_sd / misfit) ** 2 - 1
        self._curvature = np.array([[np.clip(explained / 10, 0.04, CURVATURE)], [CURVATURE]])
        share = float(census.scaling.treated_share)
        contrast, most = share * (1 - share), max(share, 1 - share)
        # A spectrum's variance from sampling, and its mean for a wave as large as the misfit.
        self._scatter = self._mixes**2 @ rows * power * np.array([[1], [contrast / most**2]])
        self._signal = self._mixes @ rows * gain * np.array([[1], [contrast / most]])

    def bends(self) -> Array:
        """The slow waves along single columns that clearly matter. No column need be normal."""
        axes = self._probes.axes()
        if not axes.size:
            return axes
        spectra, sizes = self._look(BEND, axes)
        scatter, signal = self._in_noise(BEND)
        variances = np.einsum("pbb->pb", overlap(axes, axes)) * sizes**2
        seen = spectra**2 / (1 + scatter[:, None, None] * variances)
        explained = np.sum(spectra**2 / variances, axis=1) / signal[:, None] ** 2
        clear = seen.sum(axis=1) > 6 + 2 * math.log(len(spectra) * len(sizes))
        strength = np.max(explained * clear, axis=0)
        best = np.argsort(-strength)[: min(MOST_BENDS, most_waves(self._session.study))]
        return np.asarray(axes[:, best[strength[best] > LEAST_BEND]])

    def search(self, known: Array) -> Search:
        """More waves beside the `known` ones, which the models have."""
        scatter, signal = self._in_noise(SCAN)
        most = min(MOST_PURSUED, most_waves(self._session.study) - known.shape[1])
        probes, looks, pursuits = self._probes.first(), [], []
        for doubtful, fresh in _LOOKS:
            looks.append((probes, *self._look(SCAN, probes)))
            asked, spectra, sizes = (np.concatenate(each, -1) for each in zip(*looks, strict=True))
            pursuits.append(Pursuit(asked, sizes, spectra, scatter))
            waves = pursuits[-1].run(known, max(most, bool(doubtful)), doubtful)
            if doubtful:
                probes = self._probes.around(waves, fresh)

        typical = self._probes.drawn(32)
        variances = np.einsum("pkk->pk", overlap(typical, typical))
        seen = np.mean(np.sum(pursuits[0].responses(typical) ** 2, axis=2) / variances, axis=(1, 2))
        visible = self._curvature * (signal**2 * seen / FAINTEST).reshape(2, -1)
        by_site = np.zeros((2, len(self._models)))
        by_site[:, self._largest] = visible[:, 1:]
        blindness = 1 / np.hypot(1, np.hstack([visible[:, :1], by_site]))
        return Search(np.hstack([known, waves]), blindness)

    def _look(self, scan: Scan, probes: Array) -> tuple[Array, Array]:
        """(signals, 2, probes) spectra in units of their noise, and each probe's factor."""
        radius = math.sqrt(np.einsum("pbb->", overlap(probes, probes)))
        terms = waves_at(self._census, probes), np.array(self._reach), np.array(radius)
        requests = [
            ScanRequest(m.basis, m.outcome, m.propensity, m.share, *terms) for m in self._models
        ]
        found, noise = ask_each(self._session, scan, requests), scan.noise(self._session.study)
        parts = [
            np.tensordot(self._mixes, a, 1) / noise[name] for name, a in found.arrays().items()
        ]
        return np.vstack(parts), np.full(probes.shape[1], 1 / radius)

    def _in_noise(self, scan: Scan) -> tuple[Array, Array]:
        noise = scan.noise(self._session.study)
        sds = np.array([[noise["baseline"]], [noise["effect"]]])
        return (self._scatter / sds**2).ravel(), (self._signal / sds).ravel()
