"""Join what was found of each arm against the reference into one set of results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtridf

from causalrff.common.estimands.multiplicity import holm
from causalrff.common.names import listed, quoted
from causalrff.common.results import Caution, Described, Estimate, Results
from causalrff.common.results.blinding import Diagnostics
from causalrff.common.results.comparisons import ArmChecks, ArmComparison
from causalrff.server.pipeline.infer.contrasts import quantile
from causalrff.server.pipeline.infer.result_warnings import gravest_first


def joined_results(by_arm: Sequence[Results]) -> Results:
    """From the results `by_arm` after the reference."""
    first = by_arm[0]
    if not first.study.treatment.arms:
        return first
    p_values = [_p_value(each.effects[each.primary]) for each in by_arm]
    # One that has no test still counts, so that withholding it helps no other.
    adjusted = holm(np.array([1.0 if each is None else each for each in p_values])).tolist()
    comparisons = [
        ArmComparison(
            arm=arm,
            effect=each.effects[each.primary],
            p_value=p_value,
            holm_p_value=None if p_value is None else holms,
            **_tables(ArmComparison, each),
        )
        for arm, each, p_value, holms in zip(
            first.study.treatment.arms[1:], by_arm, p_values, adjusted, strict=True
        )
    ]
    arms = {name: arm for each in by_arm for name, arm in (each.arms or {}).items()}
    changes = {
        "comparisons": comparisons,
        "warnings": _warnings(by_arm),
        "arms": first.arms and arms | first.arms,
        "absent": list(dict.fromkeys(absence for each in by_arm for absence in each.absent)),
    }
    return first.model_copy(update=changes)


def joined_diagnostics(by_arm: Sequence[Diagnostics]) -> Diagnostics:
    """From the diagnostics `by_arm` after the reference."""
    arms = zip(by_arm[0].study.treatment.arms[1:], by_arm, strict=False)
    comparisons = [ArmChecks(arm=arm, **_tables(ArmChecks, each)) for arm, each in arms]
    return by_arm[0].model_copy(update={"comparisons": comparisons, "warnings": _warnings(by_arm)})


def _p_value(effect: Estimate) -> float | None:
    """Of no effect, by the same Student's distribution as the interval, so that the two agree."""
    if effect.estimate is None or effect.ci_low is None or effect.ci_high is None:
        return None
    if not effect.std_error:
        return None
    # A risk's interval is cut short on at most one side.
    margin = max(effect.estimate - effect.ci_low, effect.ci_high - effect.estimate)
    freedom = float(stdtridf(0.975, max(margin / effect.std_error, quantile(1e6))))
    return 2 * float(stdtr(freedom, -abs(effect.estimate) / effect.std_error))


def _tables(kind: type[ArmChecks], found: Described) -> dict[str, Any]:
    return {key: table for key, table in found if key in kind.model_fields}


def _warnings(by_arm: Sequence[Described]) -> list[Caution]:
    """Each once. One that is not of every comparison says which it is of."""
    reference, *others = by_arm[0].study.arms
    raised: dict[Caution, list[str]] = {}
    for arm, each in zip(others, by_arm, strict=True):
        for warning in each.warnings:
            raised.setdefault(warning, []).append(arm)
    found = [
        warning
        if set(arms) == set(others)
        else Caution(
            code=warning.code,
            message=f"For {listed(arms)} against {quoted(reference)}: {warning.message}",
        )
        for warning, arms in raised.items()
    ]
    return gravest_first(found) if by_arm[1:] else found
