"""Secondary outcomes and negative controls as lines of a table, each in its own units."""

from dataclasses import dataclass

from causalrff.common.results import Described, Estimate
from causalrff.common.results.further import FurtherEffect
from causalrff.common.study.further import FurtherOutcome
from causalrff.report.arms import ArmWording
from causalrff.report.wording import Units, bare_p_value, decimals

RATIO_UNITS = Units(1, 2)


@dataclass(frozen=True)
class OutcomeLine:
    name: str
    measure: str  # what its effect is a difference in
    effect: Estimate
    units: Units
    standardised: Estimate  # in standard errors, so that all outcomes can share an axis
    sites: int
    p: str  # Holm's, for a secondary outcome
    ratio: Estimate | None  # of risks
    favours: str | None  # the arm, by its name


def outcome_lines(found: Described, key: str, percent: bool = True) -> list[OutcomeLine]:
    """Those of the list with this `key` in what was `found`, with risks in `percent` or not."""
    effects = getattr(found, key, [])  # diagnostics have no secondary outcomes
    plans = {each.name: each for each in found.study.further}
    return [_line(plans[each.name], each, percent, ArmWording.of(found)) for each in effects]


def _line(
    plan: FurtherOutcome, found: FurtherEffect, percent: bool, pair: ArmWording
) -> OutcomeLine:
    effect, factor = found.effect, 100 if percent and plan.kind.is_risk else 1
    units = Units(factor, decimals(factor * (effect.std_error or effect.estimate or 0)))
    standardised = Estimate()
    if effect.std_error:
        values = effect.model_dump(include={"estimate", "ci_low", "ci_high"})
        standardised = Estimate(**{key: value / effect.std_error for key, value in values.items()})
    text = bare_p_value(getattr(found, "holm_p_value", found.p_value))
    favours = pair.names.get(getattr(found, "favours", ""))
    facts = standardised, found.sites, text, found.risk_ratio, favours
    return OutcomeLine(found.name, _measure(plan), effect, units, *facts)


def _measure(plan: FurtherOutcome) -> str:
    of = f" of {plan.label}" if plan.label else ""
    if not plan.kind.is_risk:
        return ", ".join(filter(None, [f"mean{of}", plan.unit]))
    by = f" by {plan.horizon:g} {plan.time_unit}" if plan.horizon else ""
    return f"risk{of}{by}, points"
