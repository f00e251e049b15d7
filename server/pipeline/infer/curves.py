"""From the risks at each time and their covariance to curves, with intervals and a band."""

import numpy as np
from scipy.special import expit, logit, ndtri

from causalrff.common.records import Array
from causalrff.common.results.diagnostics import ARM_NAMES, ArmName
from causalrff.common.results.estimates import Contrast
from causalrff.common.results.survival import CurvePoint
from causalrff.server.pipeline.infer.contrasts import quantile

_BAND_DRAWS = 8000  # which give the band's width to under 1%


def band_quantile(covariance: Array) -> float:
    """What the largest standardised error stays under 19 times in 20, given their `covariance`."""
    sd = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    variances, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
    # The symmetric root is the same on every machine, whichever signs its axes have.
    root = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
    errors = np.random.default_rng(0).standard_normal((_BAND_DRAWS, len(sd))) @ root
    return float(max(np.quantile(np.abs(errors).max(axis=1), 0.95), ndtri(0.975)))


def curves(
    times: Array,
    risks: Array,
    covariance: Array,
    at_risk: Array,
    horizon: Contrast,
    freedom: float,
    noisy: bool = False,
) -> dict[ArmName, list[CurvePoint]]:
    """Each arm's, from a time of zero.

    Args:
        times: (intervals,).
        risks: (intervals, arms).
        covariance: That of the flattened `risks`.
        at_risk: (arms, 1 + intervals), with None for a count that is withheld.
        horizon: The same risks at the last time, as the rest of the results give them.
        freedom: The errors' degrees of freedom.
        noisy: Whether they include noise for privacy, which is no smaller near a risk of zero.
    """
    # An adjusted curve can dip, or stray past its bounds, where the true one cannot.
    risks = np.minimum.accumulate(np.clip(risks, 0, 1)[::-1])[::-1]
    errors = np.sqrt(np.maximum(np.diag(covariance), 0)).reshape(risks.shape)
    # Early risks rest on few events, and their errors are nearer normal as logits.
    inner = np.clip(risks, errors / 2 + 1e-12, 1 - errors / 2 - 1e-12)
    point = quantile(max(freedom, 1)) * errors / (inner * (1 - inner))
    band = point * band_quantile(covariance) / ndtri(0.975)
    limits = expit(logit(inner) + np.array([-point, point, -band, band]))
    if noisy:
        limits = np.clip(risks + np.array([-point, point, -band, band]) * inner * (1 - inner), 0, 1)
    limits[::2], limits[1::2] = np.minimum(limits[::2], risks), np.maximum(limits[1::2], risks)
    found: dict[ArmName, list[CurvePoint]] = {}
    for arm, name in enumerate(ARM_NAMES):
        last, own = getattr(horizon, name), np.pad(limits[..., arm], [(0, 0), (1, 0)])
        keys = ["ci_low", "ci_high", "band_low", "band_high"] * (last.ci_low is not None)
        # The crude risk differs if it also covers sites with one arm.
        if keys and abs(last.estimate - risks[-1, arm]) < 1e-6:
            own[:2, -1] = last.ci_low, last.ci_high
            own[2:, -1] = own[::2, -1].min(), own[1::2, -1].max()
        lines = zip([0, *times], [0, *risks[:, arm]], own.T, at_risk[arm], strict=True)
        found[name] = [
            CurvePoint(time=time, risk=risk, at_risk=count, **dict(zip(keys, ends, strict=False)))
            for time, risk, ends, count in lines
        ]
    return found
