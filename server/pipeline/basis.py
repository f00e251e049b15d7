"""From a tuned kernel to a head's features: nearly independent columns, largest first."""

import numpy as np

from causalrff.common.kernels.evidence import VARIANCES
from causalrff.common.kernels.spectra import KERNELS, waves
from causalrff.common.models.heads import Head, Heads, directions
from causalrff.common.records import Array
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.refine import LearnedWaves
from causalrff.server.pipeline.session import Session

PSEUDO_ROWS = 3000


def build_heads(
    session: Session, description: Description, parameters: Array, learned: LearnedWaves
) -> Heads:
    random = session.random("features")
    points = _pseudo_rows(random, description)
    none = LearnedWaves.none(description.scaling.size)
    outcome = _head(session, random, points, parameters[0], learned, parts=2)
    others = [_head(session, random, points, row, none, parts=1) for row in parameters[1:]]
    return Heads(description.scaling, outcome, others[0] if others else None)


def _pseudo_rows(random: np.random.Generator, description: Description) -> Array:
    """Inputs that nobody has, with the pooled covariance."""
    variances, axes = np.linalg.eigh(description.input_covariance)
    root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
    return np.asarray(random.standard_normal((PSEUDO_ROWS, len(root))) @ root, np.float32)


def _head(
    session: Session,
    random: np.random.Generator,
    points: Array,
    parameters: Array,
    learned: LearnedWaves,
    parts: int,
) -> Head:
    settings, inputs = session.study.model, points.shape[1]
    amplitude, relevance = np.exp(0.5 * parameters[:VARIANCES]), np.exp(parameters[VARIANCES:])
    drawn = KERNELS[settings.kernel].frequencies(random, inputs, settings.frequencies)
    frequencies = np.hstack([relevance[:, None] * drawn, learned.frequencies]).astype(np.float32)
    raw = np.hstack([points, waves(points, frequencies)]).astype(np.float64)
    mean = raw.mean(axis=0)
    raw -= mean
    covariance = raw.T @ raw / len(raw)
    rotations, offsets = [], []
    for part in range(parts):
        constant, linear, nonlinear = amplitude[3 * part : 3 * part + 3]
        each = np.full(settings.frequencies, nonlinear / np.sqrt(settings.frequencies))
        scale = np.concatenate([linear * relevance, *[each, learned.amplitudes[part]] * 2])
        _, axes = np.linalg.eigh(covariance * np.outer(scale, scale))
        rotation = scale[:, None] * axes[:, ::-1][:, : directions(session.study, inputs)]
        rotations += [np.zeros((len(scale), 1)), rotation]
        offsets += [[constant], -mean @ rotation]
    return Head(
        frequencies=frequencies,
        rotation=np.hstack(rotations).astype(np.float32),
        offset=np.concatenate(offsets).astype(np.float32),
        baseline_size=np.array(1 + directions(session.study, inputs)),
        noise=np.array(amplitude[-1] ** 2),
    )
