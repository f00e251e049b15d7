"""What the tests of the mathematics share."""

import numpy as np

from causalrff.server.pipeline.basis import build_heads
from causalrff.server.pipeline.describe import describe
from causalrff.server.pipeline.refine import LearnedWaves
from causalrff.server.pipeline.session import Session
from causalrff.server.pipeline.tune import VARIANCE_CENTRES
from causalrff.simulation.memory import MemoryFederation


def session_of(world, confounding="measured", **keys):
    study = world.study(confounding, **keys)
    return Session(study, MemoryFederation(study, world.cohorts()), lambda stage, rounds: None)


def untuned_heads(session):
    """The description, and heads whose kernels are at the centre of their prior."""
    description = describe(session)
    inputs = description.scaling.size
    parameters = np.tile(np.append(VARIANCE_CENTRES, np.zeros(inputs)), (2, 1))
    return description, build_heads(session, description, parameters, LearnedWaves.none(inputs))


def check_gradient(function, point, *, step=1e-5, tolerance=1e-6, spans=None):
    """`function` gives a value and its gradient, which central differences must confirm.

    Each of `spans` of the flat point is tried on its own, so that a large block hides no small one.
    """
    gradient = np.ravel(function(point)[1])
    random = np.random.default_rng(0)
    for span in spans or [slice(at, at + 1) for at in range(point.size)]:
        for _ in range(1 if spans is None else 3):
            direction = np.zeros(point.size)
            direction[span] = random.standard_normal(direction[span].shape)
            direction /= np.linalg.norm(direction)
            move = step * direction.reshape(point.shape)
            slope = (function(point + move)[0] - function(point - move)[0]) / (2 * step)
            scale = np.linalg.norm(gradient[span]) / np.sqrt(gradient[span].size)
            assert abs(slope - gradient @ direction) <= tolerance * max(scale, 1), span


def spans_of(arrays):
    stops = np.cumsum([array.size for array in arrays])
    return [slice(stop - a.size, stop) for a, stop in zip(arrays, stops, strict=True) if a.size]
