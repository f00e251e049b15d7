"""Features that would be uncorrelated for normal inputs, and are made so for the real ones."""

import math

import numpy as np
from scipy.linalg import block_diag

from causalrff.common.queries.private.features import PrivateBasis, Waves
from causalrff.common.queries.private.gradients import CURVATURE, CurvatureRequest
from causalrff.common.records import Array
from causalrff.server.pipeline.private.census import NoisyCensus, beyond_noise
from causalrff.server.pipeline.private.pursuit import overlap
from causalrff.server.pipeline.private.replies import ask_all
from causalrff.server.pipeline.session import Session

RADIUS = 1.1  # the length beyond which a row loses weight, in typical lengths
KEPT_WEIGHT = 0.85  # what a row then has, on average
LEAST_SQUARE = 0.1  # of a feature: steps in a flatter one would magnify the noise
LINEAR_RIDGE, WAVE_RIDGE = 0.3, 0.1  # added to variances before whitening, to keep rare rows short


def covariance_power(census: NoisyCensus, power: float) -> Array:
    values, axes = np.linalg.eigh(census.covariance)
    return np.asarray((axes * values**power) @ axes.T)


def waves_at(census: NoisyCensus, frequencies: Array) -> Waves:
    return Waves(
        covariance_power(census, -0.5) @ frequencies, np.exp(-0.5 * np.sum(frequencies**2, axis=0))
    )


def _in_turn(covariance: Array, ridge: float) -> tuple[Array, Array]:
    """Whiten by taking from each column what the earlier ones explain; and the variances left.

    A wave that adds nothing to those before it then has no weight, which its prior can learn.
    """
    values, axes = np.linalg.eigh(covariance)
    covariance = (axes * np.maximum(values, 0)) @ axes.T
    change = np.linalg.inv(np.linalg.cholesky(covariance + ridge * np.eye(len(values)))).T
    return change, np.maximum(np.sum(change * (covariance @ change), axis=0), LEAST_SQUARE)


def build_basis(census: NoisyCensus, frequencies: Array) -> tuple[PrivateBasis, Array]:
    """The level, the inputs, and each wave's cosine and sine; and each feature's mean square."""
    inputs, waves = frequencies.shape
    level = max(1.0, math.sqrt(inputs) / 2.5)
    values, axes = np.linalg.eigh(census.covariance)
    paired = np.eye(2 * waves)[:, np.arange(2 * waves).reshape(2, waves).T.ravel()]
    covariance = paired.T @ block_diag(*overlap(frequencies, frequencies)) @ paired
    change, squares = _in_turn(covariance, WAVE_RIDGE)
    rotation = block_diag(np.zeros((0, 1)), axes / np.sqrt(values + LINEAR_RIDGE), paired @ change)
    offset = level * np.eye(1 + len(rotation))[0]
    basis = PrivateBasis(census.scaling, waves_at(census, frequencies), rotation, offset)
    return basis, np.concatenate([[level**2], values / (values + LINEAR_RIDGE), squares])


def straighten(
    session: Session, census: NoisyCensus, basis: PrivateBasis, squares: Array
) -> tuple[PrivateBasis, Array]:
    """The same span, with the waves made uncorrelated on the real rows, which are seldom normal."""
    radius, rows = RADIUS * math.sqrt(squares.sum()), census.rows
    seen = ask_all(session, CURVATURE, CurvatureRequest(basis, np.array(radius))).products
    unit = radius**2 / (KEPT_WEIGHT * rows @ rows)
    seen = unit * np.tensordot(rows, seen + seen.swapaxes(1, 2), 1) / 2
    noise = unit * np.linalg.norm(rows) * CURVATURE.noise(session.study)["products"] / math.sqrt(2)
    products = np.diag(squares) + beyond_noise(seen - np.diag(squares), noise)

    line, waves = slice(1 + census.scaling.size), slice(1 + census.scaling.size, None)
    values, axes = np.linalg.eigh(products[line, line])
    fitted = (axes / np.maximum(values, LEAST_SQUARE)) @ axes.T @ products[line, waves]
    change, remaining = np.eye(basis.size), products[waves, waves] - products[waves, line] @ fitted
    change[waves, waves], squares = _in_turn(remaining, LINEAR_RIDGE)
    change[line, waves] = -fitted @ change[waves, waves]
    squares = np.append(np.diag(products)[line], squares)
    straight = PrivateBasis(
        basis.scaling, basis.waves, basis.rotation @ change, basis.offset @ change
    )
    return straight, np.maximum(squares, LEAST_SQUARE)
