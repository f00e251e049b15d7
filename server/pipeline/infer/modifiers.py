"""How the model's predictions change with one covariate, for an otherwise typical patient."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.queries.census import Roster
from causalrff.common.records import Array
from causalrff.common.results.diagnostics import Curve, Modifier
from causalrff.common.results.model import Model
from causalrff.server.pipeline.infer.patients import CovariateFacts

MODIFIERS = 6
SITES = 4
STEPS = np.linspace(-1.5, 1.5, 9)  # normal scores: from the 7th percentile to the 93rd
LEAST_LEVEL = 10  # patients, for a level to be drawn


@dataclass(frozen=True)
class Sweep:
    """The values that one covariate is taken through."""

    typical: float
    codes: Array
    shares: Array  # of the patients, roughly, at each
    values: list[float] | list[str]


def modifiers(
    model: Model, roster: Roster, covariates: list[CovariateFacts], arm: int
) -> tuple[list[Modifier], dict[str, float]]:
    """The `covariates` that move the `model`'s effect of an `arm` most.

    They are judged at the largest sites of the `roster`.
    Also gives the standard deviation of the outcome without treatment along each covariate.
    """
    sweeps = [_sweep(each, max(LEAST_LEVEL, roster.reporting_min_cell)) for each in covariates]
    sizes = [len(sweep.codes) for sweep in sweeps]
    if max(sizes) < 2:
        return [], {}
    patients = np.tile([sweep.typical for sweep in sweeps], (sum(sizes), 1))
    changed = np.repeat(np.arange(len(sweeps)), sizes)
    patients[np.arange(len(patients)), changed] = np.concatenate([s.codes for s in sweeps])
    rows = roster.rows * roster.comparable
    largest = [site for site in np.argsort(-rows, kind="stable")[:SITES] if rows[site]]
    predictions = {model.sites[at]: model.predict(patients, model.sites[at], arm) for at in largest}

    def spread(field: str, index: int) -> float:
        curves = [getattr(each, field)[changed == index] for each in predictions.values()]
        variances = [np.cov(curve, aweights=sweeps[index].shares, ddof=0) for curve in curves]
        return float(np.sqrt(np.average(variances, weights=rows[largest])))

    swept = [index for index, size in enumerate(sizes) if size > 1]
    found = [
        Modifier(
            covariate=covariates[index].name,
            values=sweeps[index].values,
            spread=spread("effect", index),
            curves=[
                Curve(
                    site=site,
                    effect=each.effect[changed == index].tolist(),
                    low=each.effect_low[changed == index].tolist(),
                    high=each.effect_high[changed == index].tolist(),
                )
                for site, each in predictions.items()
            ],
        )
        for index in sorted(swept, key=lambda index: -spread("effect", index))[:MODIFIERS]
    ]
    return found, {covariates[index].name: spread("outcome_control", index) for index in swept}


def _sweep(covariate: CovariateFacts, least: int) -> Sweep:
    counts = np.maximum(covariate.counts[:-1], 0).sum(axis=1)
    if covariate.values is None:
        drawn, typical = (
            np.flatnonzero(counts >= least),
            counts.argmax() if counts.any() else np.nan,
        )
        return Sweep(float(typical), drawn, counts[drawn], [covariate.levels[at] for at in drawn])
    scale = covariate.values.scale
    if not scale.varies or covariate.values.count.sum() < least:
        return Sweep(float(scale.median), np.zeros(0), np.zeros(0), [])
    values = np.interp(STEPS, scale.scores, scale.values)
    return Sweep(float(scale.median), values, np.exp(-0.5 * STEPS**2), values.tolist())
