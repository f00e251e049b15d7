"""Choose a few Fourier frequencies that explain the sites' noisy spectra.

Noise grows with the number of features, so hundreds of random ones cannot be fitted. One scan of
them is enough, though, to find the few waves that matter. Frequencies here are for whitened inputs.
"""

import math

import numpy as np
from scipy.optimize import minimize

from causalrff.common.records import Array

SHORTEST, LONGEST = 0.7, 3.5  # a wave's frequency: a slower one is too nearly a line to fit
CLEAR_GAIN = 4.0  # in χ², beyond what the best of many chance fits gives
SHARED_GAIN = 6.0  # a spectrum that a wave helps this much has a say in its frequency
STARTS = 2
WANDER = 1.5  # how far a wave is expected to be from the nearest probe


def overlap(first: Array, second: Array) -> Array:
    """(2, a, b): covariances of the cosines and of the sines at (inputs, a) and (inputs, b).

    They are exact for normal inputs, once each wave has lost what a line explains.
    """
    inner = first.T @ second
    fading = np.exp(-0.5 * np.add.outer(np.sum(first**2, axis=0), np.sum(second**2, axis=0)))
    return np.asarray(fading * np.stack([np.cosh(inner) - 1, np.sinh(inner) - inner]))


class Pursuit:
    """Each of the (signals, 2, probes) spectra has noise of covariance I + scatter·overlap.

    `sizes` are the factors by which each probe's waves were multiplied.
    """

    def __init__(self, probes: Array, sizes: Array, spectra: Array, scatter: Array) -> None:
        self._probes = probes
        values, axes = np.linalg.eigh(overlap(probes, probes) * np.outer(sizes, sizes))
        self._axes = sizes[:, None] * axes
        self._scales = (1 + scatter[:, None, None] * np.maximum(values, 0)) ** -0.5
        self._spectra = self._scales * np.einsum("spb,pbc->spc", spectra, axes)
        self._probe_responses = self.responses(probes)
        self.threshold = CLEAR_GAIN + 2 * math.log(len(spectra) * probes.shape[1])

    def responses(self, frequencies: Array) -> Array:
        """(signals, 2, probes, waves): each whitened spectrum of a wave of unit amplitude."""
        rotated = self._axes.swapaxes(1, 2) @ overlap(self._probes, frequencies)
        return np.asarray(self._scales[..., None] * rotated)

    def run(self, known: Array, most: int, doubtful: int) -> Array:
        """(inputs, waves): those that stand out beside the known ones, then some doubtful ones."""
        chosen, fixed = known, known.shape[1]
        anchors: list[Array] = []
        while len(anchors) < most:
            gains = self._gains(chosen, self._probe_responses)
            promise = np.sum(np.maximum(gains - SHARED_GAIN, 0), axis=0) + gains.max(axis=0)
            starts = self._probes.T[np.argsort(promise)[-STARTS:]]
            tried = [(*self._refine(chosen, start, start), start) for start in starts]
            gain, found, start = max(tried, key=lambda each: each[0])
            if gain < self.threshold and (doubtful := doubtful - 1) < 0:
                break
            chosen = np.column_stack([chosen, found])
            anchors.append(start)
            if gain >= self.threshold:
                # An earlier wave that is like this one was fitted to a blend of the two.
                alike = np.abs(overlap(chosen[:, fixed:-1], chosen[:, -1:])).max(axis=(0, 2)) > 0.02
                for index in np.flatnonzero(np.append(alike, alike.any())):
                    wave, others = (
                        chosen[:, fixed + index],
                        np.delete(chosen, fixed + index, axis=1),
                    )
                    _, wave[:] = self._refine(others, wave.copy(), anchors[index])
        return chosen[:, fixed:]

    def _gains(self, chosen: Array, responses: Array) -> Array:
        """(signals, candidates): the χ² that each would explain, beyond the chosen waves."""
        known, _ = np.linalg.qr(self.responses(chosen))
        fresh = responses - known @ (known.swapaxes(2, 3) @ responses)
        floor = 0.02 * np.sum(responses**2, axis=2) + 1e-300
        matched = np.einsum("spb,spbk->spk", self._spectra, fresh)
        return np.asarray(np.sum(matched**2 / (np.sum(fresh**2, axis=2) + floor), axis=1))

    def _refine(self, chosen: Array, start: Array, anchor: Array) -> tuple[float, Array]:
        """The best frequency near `start`, and its largest gain in any spectrum."""
        gains = self._gains(chosen, self.responses(start[:, None]))[:, 0]
        active = gains >= min(SHARED_GAIN, gains.max())
        known, _ = np.linalg.qr(self.responses(chosen)[active])
        stiffness = len(start) / WANDER**2

        def loss(point: Array) -> tuple[float, Array]:
            gain, slope = self.gain_and_slope(_bounded(point), known, active)
            moved, length = point - anchor, max(float(np.linalg.norm(point)), 1e-9)
            if not SHORTEST <= length <= LONGEST:
                slope -= point * (point @ slope) / length**2
                slope *= np.clip(length, SHORTEST, LONGEST) / length
            return float(stiffness * moved @ moved - gain), 2 * stiffness * moved - slope

        best = minimize(
            loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 20, "ftol": 1e-4}
        )
        found = _bounded(best.x)
        cost = stiffness * np.sum((found - anchor) ** 2)
        return float(self._gains(chosen, self.responses(found[:, None])).max() - cost), found

    def gain_and_slope(self, frequency: Array, known: Array, active: Array) -> tuple[float, Array]:
        """`_gains` summed over the active spectra, and its gradient in the frequency."""

        def unexplained(values: Array) -> Array:
            return np.asarray(values - (known @ (known.swapaxes(2, 3) @ values[..., None]))[..., 0])

        # A gain does not change with the response's size, so the frequency's own fading drops out.
        inner, fading = frequency @ self._probes, np.exp(-0.5 * np.sum(self._probes**2, axis=0))
        shapes = fading * np.stack([np.cosh(inner) - 1, np.sinh(inner) - inner])
        scales, spectra = self._scales[active], unexplained(self._spectra[active])
        response = scales * (shapes[:, None] @ self._axes)[:, 0]
        fresh = unexplained(response) + 0.02 * response
        matched = np.sum(spectra * response, axis=2, keepdims=True)
        amplitude = matched / (np.sum(fresh * response, axis=2, keepdims=True) + 1e-300)
        by_rotated = np.sum(2 * amplitude * (spectra - amplitude * fresh) * scales, axis=0)
        by_shape = (self._axes @ by_rotated[..., None])[..., 0]
        by_inner = fading * (by_shape[0] * np.sinh(inner) + by_shape[1] * (np.cosh(inner) - 1))
        return float(np.sum(amplitude * matched)), self._probes @ by_inner


def _bounded(frequency: Array) -> Array:
    length = np.linalg.norm(frequency)
    if length < 1e-9:
        return np.full(len(frequency), SHORTEST / math.sqrt(len(frequency)))
    return np.asarray(frequency * np.clip(length, SHORTEST, LONGEST) / length)
