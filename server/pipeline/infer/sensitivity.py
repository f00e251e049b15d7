"""The E-value of VanderWeele and Ding (2017)."""

import math

from causalrff.common.results.diagnostics import EValue
from causalrff.common.results.estimates import Contrast

# Their approximation of a risk ratio's logarithm, for a difference of one standard deviation.
LOG_RATIO_PER_SD = 0.91


def e_value(contrast: Contrast, outcome_sd: float) -> EValue | None:
    """That of a `contrast`, whose outcome has this `outcome_sd` if it has no risk ratio."""
    found = contrast.risk_ratio or contrast.difference
    if found.estimate is None or not (found.estimate if contrast.risk_ratio else outcome_sd):
        return None

    def log_ratio(value: float) -> float:
        if contrast.risk_ratio:
            return math.log(max(value, 1e-300))
        return LOG_RATIO_PER_SD * value / outcome_sd

    interval = None
    if found.ci_low is not None and found.ci_high is not None:
        interval = _strength(max(log_ratio(found.ci_low), -log_ratio(found.ci_high), 0))
    return EValue(estimate=_strength(abs(log_ratio(found.estimate))), interval=interval)


def _strength(log_ratio: float) -> float:
    ratio = math.exp(min(log_ratio, 300))
    return ratio + math.sqrt(ratio * (ratio - 1))
