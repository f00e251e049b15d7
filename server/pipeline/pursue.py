"""Find directions along which the outcome bends, where the rows are enough to show them."""

from collections.abc import Callable

import numpy as np

from causalrff.common.queries.kernels import MOST_DIRECTIONS, TunedKernels
from causalrff.common.queries.pursue import (
    PURSUE,
    ROUNDS,
    TRIALS,
    Bends,
    PursueRequest,
    may_pursue,
    whitening,
)
from causalrff.common.queries.tune import TuneRequest
from causalrff.common.records import Array
from causalrff.server.pipeline.session import Session

_SAME = 0.97  # the cosine from which two directions are one


def pursue(session: Session, tuned: TuneRequest) -> TunedKernels:
    """The `session`'s `tuned` kernels, with any directions that are found."""
    basis, parts = tuned.basis, len(session.study.arms)
    inputs = basis.standardiser.inputs
    # With few inputs, the random frequencies point every way already.
    if inputs < TRIALS or not may_pursue(basis).any():
        return TunedKernels(tuned, np.zeros((inputs, 0)), np.zeros((parts, 0)))

    def ask(trials: Array) -> Bends:
        return session.total(PURSUE, PursueRequest(basis, trials)).value

    directions, amplitudes = find_bends(ask, (parts, 2, TRIALS, inputs))
    return TunedKernels(tuned, whitening(basis) @ directions, amplitudes)


def find_bends(
    ask: Callable[[Array], Bends], shape: tuple[int, int, int, int], floor: float = 0.0
) -> tuple[Array, Array]:
    """The whitened (inputs, directions) that stand out, and their (parts, directions) amplitudes.

    Args:
        ask: Gives the total for some trials.
        shape: That of the trials.
        floor: The strength that any noise for privacy may reach.
    """
    trials, (parts, *_, inputs) = np.random.default_rng(0).standard_normal(shape), shape
    for turn in range(ROUNDS):
        trials = _orthonormal(trials)
        total = ask(trials)
        strength, trials = np.sum(total.pulls * trials, axis=-1), total.pulls.copy()
        if not turn and total.slopes.any():
            # An odd bend has a slope too, which is a far better start than chance gives.
            trials[:, 1, 0] = total.slopes
    sizes, squares = np.maximum(total.spread, 1e-9).T[:, :, None, None]
    strength = np.sqrt(np.maximum(strength**2 - floor**2, 0))
    # The Hermite polynomials of orders two and three have these variances.
    strength /= np.sqrt([[2], [6]])
    # Each direction was chosen to fit, which gives even noise a z² of up to four for each input.
    kept = np.argwhere(strength**2 / squares > 4 * inputs + 20)
    trials = _orthonormal(trials)
    directions: list[Array] = []
    amplitudes = np.zeros((parts, MOST_DIRECTIONS))
    for at in sorted(map(tuple, kept), key=lambda at: -(strength**2 / squares)[at]):
        same = [place for place, other in enumerate(directions) if abs(other @ trials[at]) > _SAME]
        if not same and len(directions) < MOST_DIRECTIONS:
            same, directions = [len(directions)], [*directions, trials[at]]
        for place in same[:1]:
            amplitudes[at[0], place] = max(amplitudes[at[0], place], min((strength / sizes)[at], 2))
    return np.reshape(directions, (-1, inputs)).T, amplitudes[:, : len(directions)]


def _orthonormal(trials: Array) -> Array:
    """Each set's vectors, less what the earlier ones span, so that they find different bends."""
    return np.asarray(np.linalg.qr(trials.swapaxes(-1, -2)).Q.swapaxes(-1, -2))
