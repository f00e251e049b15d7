"""The effects on secondary outcomes and negative controls, and what the controls imply."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import stdtr

from causalrff.common.estimands.multiplicity import empirical_null, holm
from causalrff.common.names import listed
from causalrff.common.privacy.cells import is_small
from causalrff.common.queries.further.cells import FEW_EVENTS, OBJECTIONS, TOO_ALIKE
from causalrff.common.queries.further.score import OutcomeSums
from causalrff.common.results import Caution, Results
from causalrff.common.results.blinding import Diagnostics
from causalrff.common.results.diagnostics import ARM_NAMES, ArmName
from causalrff.common.results.estimates import NO_OVERLAP, Estimate
from causalrff.common.results.further import (
    LEAST_TO_CALIBRATE,
    FurtherEffect,
    OutcomeEffect,
    SecondaryEffect,
)
from causalrff.common.study.further import FurtherOutcome
from causalrff.common.study.plan import Outcome
from causalrff.server.pipeline.further import FurtherScores
from causalrff.server.pipeline.infer.contrasts import ArmMeans, Uncertain, contrast, difference
from causalrff.server.pipeline.infer.overlap import arms_overlap
from causalrff.server.pipeline.infer.result_warnings import gravest_first
from causalrff.server.pipeline.score import Scores

_WITHHELD = {
    FEW_EVENTS: "withheld: few patients in an arm differ from the rest",
    TOO_ALIKE: "withheld: few patients in an arm tell it from another outcome",
    len(OBJECTIONS): "the noise would hide it",  # a private study's only flag
}


def with_further(
    results: Results, scores: Scores, further: FurtherScores | None, arm: int
) -> Results:
    """An `arm`'s `results` from these `scores`, with its effects on any `further` outcomes."""
    if further is None:
        return results
    study = results.study
    effects, count = _effects(study.further, scores, further, arm), len(study.negative_controls)
    controls, others = effects[:count], effects[count:]
    # One that has no test still counts, so that withholding it helps no other.
    adjusted = holm(np.array([1.0 if each.p_value is None else each.p_value for each in others]))
    secondary = [
        SecondaryEffect(
            **vars(each),
            holm_p_value=None if each.p_value is None else p,
            favours=_favoured(plan, each.effect) if p < 0.05 else None,
        )
        for plan, each, p in zip(study.secondary, others, adjusted.tolist(), strict=True)
    ]
    changes = {
        "secondary": secondary,
        "negative_controls": controls,
        "calibrated": _calibrated(results, controls),
        "warnings": _warnings(results.warnings, scores, controls, effects),
    }
    return results.model_copy(update=changes)


def with_controls(
    found: Diagnostics, scores: Scores, further: FurtherScores | None, arm: int
) -> Diagnostics:
    """What a blinded study `found` of an `arm` from its `scores`, with its `further` controls."""
    if further is None:
        return found
    controls = _effects(found.study.negative_controls, scores, further, arm)
    warnings = _warnings(found.warnings, scores, controls, controls)
    return found.model_copy(update={"negative_controls": controls, "warnings": warnings})


def _effects(
    plans: tuple[FurtherOutcome, ...], scores: Scores, further: FurtherScores, arm: int
) -> list[FurtherEffect]:
    return [
        FurtherEffect(name=plan.name, effect=Estimate(note=_WITHHELD[int(flags.argmax())]))
        if flags.any()
        else _with_risks(outcome_effect(scores, plan.name, plan, sums, arm), plan, sums, arm)
        for plan, sums, flags in zip(plans, further.totals.outcomes, further.flags, strict=True)
    ]


def _with_risks(found: OutcomeEffect, plan: Outcome, sums: OutcomeSums, arm: int) -> FurtherEffect:
    if found.effect.estimate is None or not plan.kind.is_risk:
        return FurtherEffect(**vars(found))
    arms = _arm_means(sums, arm)
    # The events were not sent, and an arm that has none still has a risk a little off zero.
    each = contrast(replace(arms, events=arms.means * arms.units), plan.kind, found.effect.rows)
    risks = {name: getattr(each, name) for name in ARM_NAMES}
    return FurtherEffect(**vars(found), risks=risks, risk_ratio=each.risk_ratio)


def _favoured(plan: Outcome, effect: Estimate) -> ArmName | None:
    if not (plan.better and effect.estimate):
        return None
    return "treated" if (effect.estimate > 0) == (plan.better == "higher") else "control"


def _arm_means(sums: OutcomeSums, arm: int) -> ArmMeans:
    counts = np.rint(sums.rows), np.rint(sums.units), sums.events.reshape(-1, 2)[:, ::-1].ravel()
    return ArmMeans(*sums.moments.solve(), *counts).pair(arm)


def outcome_effect(
    scores: Scores, name: str, plan: Outcome, sums: OutcomeSums, arm: int
) -> OutcomeEffect:
    """An `arm`'s effect with this `name` on an outcome's `plan`, from its `sums` and `scores`."""
    if note := _lack(scores, plan, sums, arm):
        return OutcomeEffect(name=name, effect=Estimate(note=note))
    roster, rows = scores.scoring.basis.layout.roster, round(sums.rows.sum())
    # A count over only some sites could give away the size of a very small one.
    hidden = rows < roster.rows.sum() and is_small(roster.arms, roster.reporting_min_cell).any()
    arms = _arm_means(sums, arm)
    found, p_value = arms.effect(plan.kind), None
    if found and found.std_error:
        p_value = 2 * float(stdtr(found.freedom, -abs(found.value) / found.std_error))
    effect = difference(arms, plan.kind, None if hidden else rows)
    return OutcomeEffect(name=name, effect=effect, sites=round(float(sums.sites)), p_value=p_value)


def _lack(scores: Scores, plan: Outcome, sums: OutcomeSums, arm: int) -> str | None:
    if sums.sites < 0.5:
        arms = "every arm" if sums.rows[2:].size else "both arms"
        return f"no site has it in {arms}" + " up to the horizon" * plan.kind.is_timed
    if sums.events.reshape(-1, 2)[arm - 1, : 1 + plan.kind.is_risk].min() < 0.25:
        return "it does not vary"
    return None if arms_overlap(scores) else NO_OVERLAP


def _calibrated(results: Results, controls: list[FurtherEffect]) -> Estimate | None:
    primary, largest = results.effects[results.primary], results.study.outcome.kind.largest_effect
    tested = [each.effect for each in controls if each.p_value is not None]
    if len(tested) < LEAST_TO_CALIBRATE or primary.estimate is None or not primary.std_error:
        return None
    z_scores = np.array([(each.estimate or 0) / (each.std_error or 1) for each in tested])
    centre, scale = np.multiply(empirical_null(z_scores), primary.std_error).tolist()
    found = Uncertain(primary.estimate - centre, scale, len(tested) - 1)
    return found.reported(primary.rows, lambda value: min(max(value, -largest), largest))


def _warnings(
    earlier: list[Caution],
    scores: Scores,
    controls: list[FurtherEffect],
    every: list[FurtherEffect],
) -> list[Caution]:
    found = [*earlier, *_cautions(int(scores.scoring.roles.compared.sum()), controls, every)]
    return gravest_first(found)


def _cautions(
    sites: int, controls: list[FurtherEffect], every: list[FurtherEffect]
) -> Iterator[Caution]:
    if shown := [each.name for each in controls if each.is_shown]:
        yield Caution(
            code="control_shows_effect",
            message=f"The treatment seems to change {listed(shown)}, which the plan says it "
            "cannot. Chance does that to one negative control in 20. Otherwise the same bias may "
            "be in every estimate.",
        )
    if lacking := [each.name for each in every if each.effect.estimate is None]:
        yield Caution(
            code="outcome_without_effect",
            message=f"There is no estimate for {listed(lacking)}. Its note says why.",
        )
    if partial := [each.name for each in every if 0 < each.sites < sites]:
        yield Caution(
            code="outcome_lacks_sites",
            message=f"Some sites are left out of the effect on {listed(partial)}. In an arm there, "
            "hardly anybody has that outcome recorded, or is followed to its horizon.",
        )
