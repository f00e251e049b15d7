"""The effect in the target site's population, which becomes the primary estimate."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from causalrff.common.estimands.moments import bias_covariance
from causalrff.common.names import listed, quoted
from causalrff.common.privacy.cells import ALL_BUT_FEW
from causalrff.common.queries.scoring.averages import COMPARED
from causalrff.common.queries.scoring.patients import outcome_units
from causalrff.common.records import symmetric
from causalrff.common.results import Caution, Results
from causalrff.common.results.diagnostics import IMBALANCE, TargetPopulation
from causalrff.common.results.estimates import SHRUNK, WITHHELD, Contrast, Estimate
from causalrff.server.pipeline.infer import contrasts
from causalrff.server.pipeline.infer.effects import Averages
from causalrff.server.pipeline.infer.result_warnings import LEAST_EFFECTIVE, gravest_first
from causalrff.server.pipeline.infer.sensitivity import e_value
from causalrff.server.pipeline.score import Scores
from causalrff.server.pipeline.transport import Transport, shortfall

# A site like the study's has a few in a hundred beyond its edges, and the more the more covariates.
_MOST_OUTSIDE = 0.2


def with_target(results: Results, scores: Scores, found: Transport) -> Results:
    """The `results` that these `scores` gave, with what was `found` for the target as primary."""
    assert results.contrasts and results.arms and results.study.target
    averages, own = Averages(results.study, scores, True), results.contrasts["ate"]
    population, weights = found.population, found.weighted.weights
    contrast = (
        _contrast(results, scores, averages, found) if own.difference.ci_low is not None else None
    )
    if contrast is None:
        contrast = contrasts.unavailable(
            own.difference.note or WITHHELD, results.study.outcome.kind
        )
    gaps = np.abs(shortfall(population, found.weighted)) / np.sqrt(np.diag(found.tilt.covariance))
    target = TargetPopulation(
        site=results.study.target,
        rows=int(population.rows),
        effect=contrast.difference,
        study_effect=own.difference,
        effective_rows=weights[0] ** 2 / max(weights[1], 1e-300),
        imbalance=gaps.max(initial=0),
    )
    modelled = Estimate(estimate=np.diff(population.outcomes)[0], rows=target.rows, note=SHRUNK)
    # This one is about the study's own estimate.
    kept = [each for each in results.warnings if each.code != "sensitive_to_confounding"]
    changes = {
        "target": target,
        "effects": results.effects | {"causalrff": modelled, "doubly_robust": contrast.difference},
        "contrasts": results.contrasts | {"target": contrast},
        "arms": {
            name: arm.model_copy(update={"doubly_robust": getattr(contrast, name)})
            for name, arm in results.arms.items()
        },
        "ratios": results.ratios
        and {
            name: pair | {"doubly_robust": getattr(contrast, name)}
            for name, pair in results.ratios.items()
        },
        "e_value": e_value(contrast, averages.outcome_sd()),
        "warnings": gravest_first([*kept, *_warnings(results, target, found)]),
    }
    return results.model_copy(update=changes)


def _contrast(results: Results, scores: Scores, averages: Averages, found: Transport) -> Contrast:
    assert results.contrasts
    kind, sums, own = (
        results.study.outcome.kind,
        scores.totals.averages[0],
        results.contrasts["ate"],
    )
    (origin, unit), residuals = (
        outcome_units(scores.scoring.basis.layout),
        found.correction.residuals,
    )
    counts = sums.rows[COMPARED], sums.units[COMPARED], sums.events[COMPARED]
    arms = averages.arm_means(residuals, *counts)
    bias = unit * found.correction.bias / residuals.sums[0] * [-1, 1]
    arms = replace(
        arms,
        means=arms.means - origin + found.population.outcomes,
        covariance=arms.covariance + symmetric(found.population.covariance) + bias_covariance(bias),
    )
    rows = own.difference.rows
    if own.control.estimate is not None:
        return contrasts.contrast(arms, kind, rows)
    difference = contrasts.difference(arms, kind, rows)
    return contrasts.unavailable(WITHHELD, kind, rows).model_copy(update={"difference": difference})


def _warnings(results: Results, target: TargetPopulation, found: Transport) -> Iterator[Caution]:
    name, missing = quoted(target.site), found.population.missing
    outside = float(found.population.outside) / target.rows
    facts = [
        f"{outside:.0%} have a value or a level beyond what the study saw"
        * (outside > _MOST_OUTSIDE),
        f"weighting leaves a covariate's mean {target.imbalance:.2f} standard deviations apart"
        * (target.imbalance > IMBALANCE),
        f"once weighted, the study's patients count as only about {target.effective_rows:,.0f}"
        * (target.effective_rows < LEAST_EFFECTIVE * (target.study_effect.rows or 0)),
    ]
    if how := "; ".join(filter(None, facts)):
        yield Caution(
            code="target_unlike",
            message=f"The patients of {name} are unlike the study's: {how}. Their effect rests on "
            "the model more than on the data, and the interval may be too narrow. "
            "Consider narrower eligibility.",
        )
    lacking = (missing == ALL_BUT_FEW) | (missing > target.rows / 2)
    if names := np.array(list(results.study.covariates), object)[lacking].tolist():
        yield Caution(
            code="target_unrecorded",
            message=f"Most patients of {name} lack {listed(names, 5)}, so the estimate cannot "
            "fully allow for how they differ from the study's in that.",
        )
