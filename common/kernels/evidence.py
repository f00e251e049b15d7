"""The Gaussian-process evidence of a block of rows, by which a model's kernel is tuned."""

import numpy as np
from scipy.linalg import lapack

from causalrff.common.kernels.spectra import Kernel
from causalrff.common.records import Array

VARIANCES = 7
"""A kernel's parameters start with the logs of these: the noise; the constant, linear and nonlinear
parts of the baseline; and the same of the effect."""
VARIANCE_SD = 2.0
"""The prior SD of each of those logs. It lets the data move a variance fifty-fold."""
COUPLING = VARIANCES
"""The place of c, the share of the baseline that is also in the effect. It lets a treatment do most
for those at the highest risk, without every weight being learned twice."""
RELEVANCES = COUPLING + 1
"""Where the log relevance of each input starts."""
_LARGEST_BLOCK = 64


def inverse_and_log_det(matrix: Array) -> tuple[Array, float]:
    """The inverse of a positive definite `matrix`, and the logarithm of its determinant."""
    if not len(matrix):
        return matrix, 0.0
    # The matrix is its own transpose, which is in the order that LAPACK reads.
    factor, failed = lapack.dpotrf(matrix.T, lower=1, clean=1)
    if failed:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    log_det = 2 * float(np.log(np.diag(factor)).sum())
    _invert_lower(factor)
    return factor.T @ factor, log_det


def _invert_lower(matrix: Array) -> None:
    """In place, and by halves: products of blocks take half the time of OpenBLAS's own inverse."""
    if len(matrix) <= _LARGEST_BLOCK:
        matrix[:] = lapack.dtrtri(matrix, lower=1)[0]
        return
    half = len(matrix) // 2
    first, second, below = matrix[:half, :half], matrix[half:, half:], matrix[half:, :half]
    _invert_lower(first)
    _invert_lower(second)
    below[:] = second @ (below @ -first)


def minus_log_evidence(
    kernel: Kernel, parameters: Array, linear: Array, owner: Array, contrasts: Array, targets: Array
) -> tuple[Array, Array]:
    """½yᵀK⁻¹y + ½log|K|, and its gradient in the parameters.

    With t the inputs and s the linear columns, each times its relevance, and v the contrasts,

        K = a0·I + (1 + c·Σv)(1 + c·Σv′)·(a1 + a2·sᵀs′ + a3·k(t,t′))
            + vᵀv′·(a4 + a5·sᵀs′ + a6·k(t,t′)).

    Args:
        kernel: k.
        parameters: The logs of the `VARIANCES` a, then c, and then the inputs' log relevances.
        linear: (rows, columns): the inputs, and then further linear columns.
        owner: (columns,): the input whose relevance each column has.
        contrasts: (rows, other arms): v.
        targets: (rows,): y.
    """
    a, inputs = np.exp(parameters[:VARIANCES]), len(parameters) - RELEVANCES
    scaled = linear * np.exp(parameters[RELEVANCES:])[owner]
    size, affine = len(owner), np.column_stack([np.ones(len(scaled)), scaled])
    contrast, effect = contrasts.sum(axis=1), affine * np.sqrt(np.repeat(a[4:6], [1, size]))
    coupled = 1 + parameters[COUPLING] * contrast
    explicit = np.hstack(
        [
            affine * np.sqrt(np.repeat(a[1:3], [1, size])) * coupled[:, None],
            *(effect * each[:, None] for each in contrasts.T),
        ]
    )
    values, pullback = kernel.gram(scaled[:, :inputs])
    arms = np.column_stack([np.sqrt(a[3]) * coupled, np.sqrt(a[6]) * contrasts])
    amplitude = arms @ arms.T
    covariance = amplitude * values
    covariance += explicit @ explicit.T
    covariance.flat[:: len(scaled) + 1] += a[0]

    outer, log_det = inverse_and_log_det(covariance)
    solved = outer @ targets
    # Twice the gradient in K.
    outer -= np.outer(solved, solved)
    linear_rows, arm_rows = explicit * (outer @ explicit), arms * ((outer * values) @ arms)
    # The effects share their variances.
    by_linear = np.add.reduceat(linear_rows.sum(axis=0).reshape(-1, size + 1), [0, 1])
    by_arm = np.add.reduceat(arm_rows.sum(axis=0), [0, 1])
    by_coupling = (
        2 * (linear_rows[:, : size + 1].sum(axis=1) + arm_rows[:, 0]) @ (contrast / coupled)
    )
    by_variance = np.column_stack([by_linear[:, 0], by_linear[:, 1:].sum(axis=1), by_arm])
    by_relevance = pullback(outer * amplitude)
    by_relevance += 2 * np.bincount(owner, by_linear[:, 1:].sum(axis=0), inputs)
    gradient = np.concatenate(
        [[a[0] * np.trace(outer)], by_variance.ravel(), [by_coupling], by_relevance]
    )
    return 0.5 * (targets @ solved + log_det), 0.5 * gradient
