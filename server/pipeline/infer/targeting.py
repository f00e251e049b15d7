"""Whom to treat: the effect in each fifth, the area under the curve, and the rule's gain."""

import math

import numpy as np

from causalrff.common.kernels.inputs import MISSING, Inputs
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.queries.targeting.benefits import benefit_sign
from causalrff.common.queries.targeting.ranking import AREA_SLOPES, FIFTHS, SHARES, RankingSums
from causalrff.common.queries.targeting.splits import Split
from causalrff.common.records import Array
from causalrff.common.results import Absence, Results
from causalrff.common.results.estimates import WITHHELD, Estimate
from causalrff.common.results.targeting import NO_RULE, Fifth, Leaf, Rule, Targeting, TargetingPoint
from causalrff.common.study.plan import Study
from causalrff.server.pipeline.infer.contrasts import LEAST_ARM, Uncertain, quantile
from causalrff.server.pipeline.infer.heterogeneity import LEAST_ROWS
from causalrff.server.pipeline.targeting import TargetingSums


def with_targeting(results: Results, sums: TargetingSums) -> Results:
    """The `results` with what these `sums` say of whom to treat, or why they say nothing."""
    why = "The average effect has no interval, so no part of it can have one."
    if results.effects["doubly_robust"].ci_low is not None:
        if found := _targeting(results.study, sums):
            return results.model_copy(update={"targeting": found})
        why = "Too few patients are at sites large enough to divide them by predicted benefit."
    absent = [*results.absent, Absence(what="Whom to treat", why=why)]
    return results.model_copy(update={"absent": absent})


def _targeting(study: Study, sums: TargetingSums) -> Targeting | None:
    ranking, (_, unit) = sums.ranking, outcome_units(sums.tree.scoring.basis.layout)
    rows, units = round(float(ranking.rows)), round(float(ranking.units))
    if rows < LEAST_ROWS or units < 2 * LEAST_ARM:
        return None
    sizes = np.append(ranking.weights, np.full(len(SHARES) + 1, ranking.weights.sum()))
    values, errors = unit * ranking.sums / sizes, unit * _std_errors(ranking, units) / sizes
    # Where a model has found nothing, leaving a row out turns its rank against its own noise. So a
    # negative area is an error, and each figure has its part of it.
    errors = np.hypot(errors, min(values[-1], 0) * AREA_SLOPES)
    values[:FIFTHS] *= benefit_sign(study.outcome.better)
    found = [Uncertain(*pair, units - 1) for pair in zip(values, errors, strict=True)]
    return Targeting(
        rows=rows,
        tied=round(float(ranking.tied)),
        fifths=[
            Fifth(fifth=at + 1, effect=_effect(study, each, round(rows / FIFTHS)))
            for at, each in enumerate(found[:FIFTHS])
        ],
        autoc=found[-1].reported(rows),
        curve=[
            TargetingPoint(share=share, benefit=each.reported(round(share * rows)))
            for share, each in zip(SHARES.tolist(), found[FIFTHS:-1], strict=True)
        ],
        rule=_rule(study, sums, unit),
    )


def _std_errors(ranking: RankingSums, units: int) -> Array:
    """Those of a `ranking`'s sums over so many `units`. No prediction is real until that is shown.

    The kernel was tuned on the same rows, so where nothing is real, predictions are noisier than
    the model knows. That allowance fades out between the test's bound and √2 times it.
    """
    modelled, null = ranking.variances
    evidence = ranking.sums[-1] ** 2 / max(quantile(units - 1) ** 2 * null[-1], 1e-300)
    return np.asarray(np.sqrt(modelled + np.clip(2 - evidence, 0, 1) * (null - modelled)))


def _effect(study: Study, found: Uncertain, rows: int) -> Estimate:
    bound = study.outcome.kind.largest_effect
    return found.reported(rows, lambda value: min(max(value, -bound), bound))


def _rule(study: Study, sums: TargetingSums, unit: float) -> Rule:
    judged, inputs = sums.judged, sums.tree.scoring.basis.layout.inputs
    everybody, sign = float(judged.rows[-2:].sum()), benefit_sign(study.outcome.better)
    kept = np.rint(judged.benefit.sums[:, 0]).astype(int).tolist()

    def mean(at: int, sign: int) -> Uncertain | None:
        if (units := round(judged.units[at])) < LEAST_ARM:
            return None
        value, variance = (each.item() for each in judged.benefit[at].solve())
        error = unit * math.sqrt(max(variance, 0) * units / (units - 1))
        return Uncertain(sign * unit * value, error, units - 1)

    def gain(treated: int) -> Estimate:
        """From treating the class that the rule treats, or from sparing the other."""
        rows = kept[-2] + kept[-1]
        if treated not in sums.treat:
            return Estimate(estimate=0, std_error=0, ci_low=0, ci_high=0, rows=rows, note=NO_RULE)
        if not (found := mean(treated - 2, 2 * treated - 1)):
            return Estimate(note=WITHHELD)
        share = judged.rows[treated - 2] / everybody
        error = math.hypot(
            share * found.std_error, found.value * math.sqrt(share * (1 - share) / everybody)
        )
        return Uncertain(share * found.value, error, found.freedom).reported(rows)

    leaves = []
    for at, conditions in enumerate(sums.tree.conditions()):
        found = mean(at, sign)
        words = " and ".join(_words(study, inputs, *each) for each in conditions)
        leaves.append(
            Leaf(
                words=words or "everybody",
                treat=bool(sums.treat[at]),
                share=judged.rows[at] / everybody if found else None,
                effect=_effect(study, found, kept[at]) if found else Estimate(note=WITHHELD),
            )
        )
    return Rule(
        leaves=leaves,
        against="all" if sums.treat_all else "none",
        gain=gain(1 - int(sums.treat_all)),
        gain_over_all=gain(0),
        gain_over_none=gain(1),
    )


def _words(study: Study, inputs: Inputs, split: Split, holds: bool) -> str:
    column = list(study.covariates)[split.covariate]
    name = study.title(column)
    lacked = np.any((inputs.covariate == split.covariate) & (inputs.code == MISSING))
    missing = " (or missing)" * bool(lacked and not holds)
    if not split.is_level:
        return f"{name} is {'at least' if holds else 'under'} {split.value:.6g}{missing}"
    levels, code = study.covariates[column].level_names, int(split.value)
    other = levels[1 - code] if len(levels) == 2 else f"not {levels[code]}"
    return f"{name} is {levels[code] if holds else other}{missing}"
