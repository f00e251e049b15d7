"""The Gaussian-process evidence of a block of rows, by which a head's kernel is tuned."""

import numpy as np
from scipy.linalg import lapack

from causalrff.common.kernels.spectra import Kernel
from causalrff.common.records import Array

VARIANCES = 7
"""A kernel's parameters start with the logs of these: constant, linear and nonlinear parts of the
baseline, the same of the effect, and the noise. The log relevance of each input follows."""


def inverse_and_log_det(matrix: Array) -> tuple[Array, float]:
    """Of a positive definite matrix."""
    factor, failed = lapack.dpotrf(matrix, lower=1, clean=1)
    if failed:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    root, _ = lapack.dtrtri(factor, lower=1)
    return root.T @ root, 2 * float(np.log(np.diag(factor)).sum())


def minus_log_evidence(
    kernel: Kernel, parameters: Array, inputs: Array, contrast: Array, targets: Array
) -> tuple[Array, Array]:
    """½yᵀK⁻¹y + ½log|K| and its gradient in the parameters, where with t = u∘ℓ and v the contrast

    K = (a0 + a1·tᵀt′ + a2·k(t,t′)) + v·v′·(a3 + a4·tᵀt′ + a5·k(t,t′)) + a6·I.
    """
    a = np.exp(parameters[:VARIANCES])
    points = inputs * np.exp(parameters[VARIANCES:])
    size = points.shape[1]
    affine = np.column_stack([np.ones(len(points)), points])
    linear = np.hstack(
        [
            affine * np.sqrt(np.repeat(a[0:2], [1, size])),
            affine * np.sqrt(np.repeat(a[3:5], [1, size])) * contrast[:, None],
        ]
    )
    values, pullback = kernel.gram(points)
    arms = np.column_stack([np.full(len(points), np.sqrt(a[2])), np.sqrt(a[5]) * contrast])
    amplitude = arms @ arms.T
    covariance = amplitude * values
    covariance += linear @ linear.T
    covariance.flat[:: len(points) + 1] += a[6]

    outer, log_det = inverse_and_log_det(covariance)
    solved = outer @ targets
    # Twice the gradient in K.
    outer -= np.outer(solved, solved)
    by_linear = np.sum(linear * (outer @ linear), axis=0).reshape(2, size + 1)
    by_arm = np.sum(arms * ((outer * values) @ arms), axis=0)
    by_variance = np.column_stack([by_linear[:, 0], by_linear[:, 1:].sum(axis=1), by_arm])
    by_relevance = 2 * by_linear[:, 1:].sum(axis=0) + pullback(outer * amplitude)
    gradient = np.concatenate([by_variance.ravel(), [a[6] * np.trace(outer)], by_relevance])
    return 0.5 * (targets @ solved + log_det), 0.5 * gradient
