"""The figures of one survival study, beside its truth or beside lifelines on the pooled rows."""

import time
import tomllib
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.store import Figures
from benchmarks.stroke import STUDY, stroke_sites
from benchmarks.survival_worlds import (
    BINARY,
    COVARIATES,
    HORIZON,
    SURVIVAL_WORLDS,
    TRIAL,
    as_binary,
)
from benchmarks.worlds import TEST_ROWS
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array
from causalrff.common.results import Estimate
from causalrff.common.results.diagnostics import ARM_NAMES
from causalrff.common.study.cohort import EVENT, Cohort
from causalrff.common.study.plan import Study
from causalrff.simulation.memory import run
from causalrff.simulation.sources import Sources


def _judged(found: Estimate, truth: float) -> Figures:
    held = found.ci_low is not None and found.ci_low <= truth <= found.ci_high
    return {"error": found.estimate - truth, "std_error": found.std_error, "held": bool(held)}


def coverage(world: str, rows: int, seed: int) -> Figures:
    """Errors and coverage in the `world`, at three sites of so many `rows`, from this `seed`."""
    truth = SURVIVAL_WORLDS[world]
    result = truth.fit(truth.draw(seed, [rows] * 3))
    found = result.results.survival
    points = [
        (point, truth.curves([point.time])[arm, 0])
        for arm, name in enumerate(ARM_NAMES)
        for point in found.curves[name][1:]
    ]
    return {
        "risk": _judged(result.effects["doubly_robust"], truth.risk_difference),
        "mean": _judged(found.restricted_mean, truth.restricted_mean),
        "band": all(each.band_low <= risk <= each.band_high for each, risk in points),
        "points": float(np.mean([each.ci_low <= risk <= each.ci_high for each, risk in points])),
        "intervals": len(points) // 2,
    }


def beside_binary(world: str, rows: int, seed: int) -> Figures:
    """The estimate and the processor's time, beside a binary outcome's on the same rows.

    The `world`, `rows` and `seed` are as for `coverage`.
    """
    truth = SURVIVAL_WORLDS[world]
    cohorts, clock = truth.draw(seed, [rows] * 3), [time.process_time()]
    timed = truth.fit(cohorts).effects["doubly_robust"]
    clock.append(time.process_time())
    binary = truth.fit(as_binary(cohorts), **BINARY).effects["doubly_robust"]
    seconds = np.diff([*clock, time.process_time()])
    gap = (timed.estimate - binary.estimate) / binary.std_error
    return {"gap": gap, "seconds": seconds[0], "binary_seconds": seconds[1]}


def _pooled(cohorts: dict[str, Cohort]) -> list[Array]:
    keys = "covariates", "treatment", "outcome", "time"
    return [np.concatenate([getattr(each, key) for each in cohorts.values()]) for key in keys]


def _cox(columns: Array, status: Array, days: Array) -> Any:
    import pandas as pd
    from lifelines import CoxPHFitter

    table = pd.DataFrame(columns).add_prefix("c")
    table["event"], table["days"] = (status == EVENT) & (days <= HORIZON), days.clip(max=HORIZON)
    return CoxPHFitter().fit(table, "days", "event")


def beside_life_tables(competing: float, seed: int) -> Figures:
    """Distances from lifelines in a trial with this rate of a `competing` event, from a `seed`."""
    from lifelines import AalenJohansenFitter, KaplanMeierFitter

    world = replace(SURVIVAL_WORLDS["trial"], competing=competing)
    cohorts = world.draw(seed, [700] * 3)
    found, (_, arms, status, days) = world.fit(cohorts, **TRIAL).results.survival, _pooled(cohorts)
    gaps, inside = [], []
    for arm, name in enumerate(ARM_NAMES):
        own, times = arms == arm, [point.time for point in found.curves[name][1:]]
        if competing:
            peer = AalenJohansenFitter(calculate_variance=False).fit(days[own], status[own], EVENT)
            risks = np.array(peer.predict(times))
        else:
            risks = 1 - np.array(KaplanMeierFitter().fit(days[own], status[own]).predict(times))
        ours = [[p.risk for p in each[name][1:]] for each in (found.curves, found.crude_curves)]
        gaps.append(np.abs(ours - risks))
        inside += [
            p.band_low <= r <= p.band_high
            for p, r in zip(found.curves[name][1:], risks, strict=True)
        ]
    cox, (adjusted, crude) = _cox(arms[:, None], status, days), np.hstack(gaps).max(axis=1)
    ratio = np.log(found.hazard_ratio.estimate) - cox.params_.iloc[0]
    ratio /= cox.standard_errors_.iloc[0]
    return {"adjusted": adjusted, "crude": crude, "inside": all(inside), "ratio": ratio}


def beside_cox(world: str, rows: int, seed: int) -> Figures:
    """Patients' effects beside a pooled Cox model's with every interaction with the arm.

    The `world`, `rows` and `seed` are as for `coverage`.
    """
    truth = SURVIVAL_WORLDS[world]
    cohorts = truth.draw(seed, [rows] * 3)
    patients = np.random.default_rng([seed, 15]).standard_normal((TEST_ROWS, COVARIATES))
    effects, (x, arms, status, days) = (
        np.diff(truth.risks(patients)[..., -1].T)[:, 0],
        _pooled(cohorts),
    )

    def columns(covariates: Array, arm: Array) -> Array:
        return np.column_stack([covariates, arm, covariates * arm[:, None]])

    cox, ours = (
        _cox(columns(x, arms), status, days),
        truth.fit(cohorts).model.predict(patients, "site000"),
    )
    control, treated = (
        cox.predict_survival_function(
            columns(patients, np.full(TEST_ROWS, arm)), [HORIZON]
        ).to_numpy()[0]
        for arm in (0, 1)
    )
    errors = np.sqrt(np.mean((np.array([ours.effect, control - treated]) - effects) ** 2, axis=1))
    held = np.mean((ours.effect_low <= effects) & (effects <= ours.effect_high))
    return {"pehe": errors[0], "cox": errors[1], "patients": float(held)}


def stroke(seed: int | None) -> Figures:
    """Deaths by 180 days in the stroke trial, by country. Any `seed` confounds it."""
    from lifelines import KaplanMeierFitter

    plan, sites = tomllib.loads(STUDY.read_text("utf-8")), stroke_sites()
    plan["outcome"] = {"type": "survival", "time": "TD", "column": "DIED", "horizon": 180}
    rows = np.vstack([each.select("RXASP", "TD", "DIED").drop_nulls() for each in sites.values()])
    risks, variance = [], 0.0
    for arm in "NY":
        days, died = rows[rows[:, 0] == arm, 1:].astype(float).T
        peer = KaplanMeierFitter().fit(days, died)
        table, surviving = peer.event_table.loc[:180], peer.predict(180)
        greenwood = table.observed / table.at_risk / (table.at_risk - table.observed)
        risks, variance = [*risks, 1 - surviving], variance + surviving**2 * greenwood.sum()
    if seed is not None:
        random = np.random.default_rng(seed)
        for name, each in sorted(sites.items()):
            frailty = (each["AGE"].cast(float) - 72) / 12 + 1.2 * (each["RCONSC"] != "F")
            frailty = (frailty + 0.8 * (each["STYPE"] == "TACS") - 0.5).to_numpy()
            chance = sigmoid(np.where(each["RXASP"] == "Y", frailty, -frailty))
            sites[name] = each.filter(random.random(len(each)) < chance)
    sources = Sources.of_sites({name: each for name, each in sites.items() if len(each)}, None)
    results, _ = run(Study.model_validate(plan), sources, None, lambda stage, rounds: None)
    found = results.effects["doubly_robust"].model_dump(exclude={"note"})
    peer = {"kaplan_meier": risks[1] - risks[0], "peer_std_error": variance**0.5}
    return found | peer | {"crude": results.effects["crude"].estimate}
