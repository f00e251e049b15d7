"""How the model's effect changes with one covariate, for an otherwise typical patient."""

from dataclasses import dataclass

import numpy as np

from causalrff.common.records import Array
from causalrff.common.results.diagnostics import Curve, Modifier
from causalrff.common.results.model import Model
from causalrff.server.pipeline.describe import Description
from causalrff.server.pipeline.infer.patients import Tally

MODIFIERS = 6
SITES = 4
STEPS = np.linspace(-1.5, 1.5, 9)  # in standard deviations
LEAST_LEVEL = 10  # patients, for a level to be drawn


@dataclass(frozen=True)
class Sweep:
    """The values that one covariate is taken through."""

    typical: float
    codes: Array
    shares: Array  # of the patients, roughly, at each
    values: list[float] | list[str]


def modifiers(model: Model, description: Description, tallies: list[Tally]) -> list[Modifier]:
    """The covariates that move it most, at the largest sites. No site is asked anything."""
    sweeps = [_sweep(model, description, tally) for tally in tallies]
    typical = np.array([sweep.typical for sweep in sweeps])
    sizes = [len(sweep.codes) for sweep in sweeps]
    if max(sizes) < 2:
        return []
    patients = np.tile(typical, (sum(sizes), 1))
    changed = np.repeat(np.arange(len(sweeps)), sizes)
    patients[np.arange(len(patients)), changed] = np.concatenate([s.codes for s in sweeps])
    rows = description.rows * description.two_armed
    largest = [site for site in np.argsort(-rows, kind="stable")[:SITES] if rows[site]]
    predictions = {model.sites[at]: model.predict(patients, model.sites[at]) for at in largest}
    found = []
    for index, (tally, sweep) in enumerate(zip(tallies, sweeps, strict=True)):
        if len(sweep.codes) > 1:
            own = changed == index
            curves = [
                Curve(
                    site=site,
                    effect=each.effect[own].tolist(),
                    low=each.effect_low[own].tolist(),
                    high=each.effect_high[own].tolist(),
                )
                for site, each in predictions.items()
            ]
            variances = [np.cov(c.effect, aweights=sweep.shares, ddof=0) for c in curves]
            spread = np.sqrt(np.average(variances, weights=rows[largest]))
            found.append(
                Modifier(
                    covariate=tally.covariate, values=sweep.values, spread=spread, curves=curves
                )
            )
    return sorted(found, key=lambda modifier: -modifier.spread)[:MODIFIERS]


def _sweep(model: Model, description: Description, tally: Tally) -> Sweep:
    counts = tally.counts[:, :, :-1].sum(axis=(0, 1))
    drawn = np.flatnonzero(counts >= max(LEAST_LEVEL, description.min_cell.max()))
    if tally.levels:
        typical = float(counts.argmax()) if counts.any() else np.nan
        return Sweep(typical, drawn, counts[drawn], [tally.levels[at] for at in drawn])
    at, declared = tally.columns[0], model.study.covariates[tally.covariate]
    mean = description.mean[at] if counts.any() else np.nan
    if not len(drawn) or at not in description.scaling.kept:
        return Sweep(mean, np.zeros(0), np.zeros(0), [])
    sd = np.sqrt(description.covariance[at, at] * description.rows.sum() / counts[0])
    low = max(mean + STEPS[0] * sd, -np.inf if declared.min is None else declared.min)
    high = min(mean + STEPS[-1] * sd, np.inf if declared.max is None else declared.max)
    values = np.linspace(low, high, len(STEPS))
    return Sweep(mean, values, np.exp(-0.5 * STEPS**2), values.tolist())
