"""Measure private runs, with OpenDP's noise, and write the figures into docs/privacy.md."""

from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks import privacy_audit, privacy_worlds
from benchmarks.privacy_page import write_page
from benchmarks.privacy_worlds import private_study, run
from benchmarks.store import Figures, measured
from benchmarks.worlds import family_world, proxy_world
from causalrff.client.site import noise
from causalrff.common.results import Estimate

OUT = Path("out/privacy")
FIRST_SEED = 1000  # the method's constants were chosen on seeds below this
ROWS = [5000] * 3
AUDIT_TRIALS = 220

# Each world, the keys of its study, and how many runs it gets at each ε.
WORLDS = {
    "One family": (
        partial(family_world, rows=ROWS, families=[0, 0, 0]),
        {},
        {0.3: 15, 1: 200, 3: 30, 10: 15},
    ),
    "Three families": (partial(family_world, rows=ROWS, families=[0, 1, 2]), {}, {1: 100, 3: 30}),
    "Binary, on the treated": (
        partial(family_world, rows=ROWS, families=[0, 0, 1], binary=True),
        {"estimand": "att"},
        {1: 200},
    ),
    "Awkward covariates": (privacy_worlds.awkward_world, {"subgroups": ["x04"]}, {3: 30}),
    "Log-normal outcome": (privacy_worlds.cost_world, {}, {1: 30}),
    "One family, 500 rows a site": (
        partial(family_world, rows=[500] * 3, families=[0, 0, 0]),
        {},
        {3: 30},
    ),
    "Proxies (latent)": (
        partial(proxy_world, rows=ROWS),
        {"confounding": "latent"},
        {1: 15, 3: 30, 10: 15},
    ),
    "Proxies, binary (latent)": (
        partial(proxy_world, rows=ROWS, binary=True),
        {"confounding": "latent"},
        {3: 30},
    ),
}
STROKE = {"trial": {0.3: 4, 1: 20, 3: 4, 10: 4}, "confounded": {3: 20}}


def _covers(found: Estimate, truth: float) -> list[bool]:
    """Empty if no interval is given."""
    return [] if found.ci_low is None else [bool(found.ci_low <= truth <= found.ci_high)]


def simulated(name: str, epsilon: float, seed: int) -> Figures:
    make, keys, _ = WORLDS[name]
    world = make(seed)
    study = private_study(world, epsilon, seed=seed, **keys)
    result = run(study, world.cohorts())
    results, found = result.results, result.effects[result.results.primary]
    w, control, treated = (
        np.concatenate([getattr(site, key) for site in world.sites])
        for key in ("treatment", "control", "treated")
    )
    counted = (w == 1) | (study.estimand == "ate")
    effects, site_of = (
        treated - control,
        np.repeat(world.names, [len(s.effect) for s in world.sites]),
    )
    others = _covers(results.effects["crude"], treated[w == 1].mean() - control[w == 0].mean())
    if study.confounding == "measured":
        means = control[counted].mean(), treated[counted].mean()
        for arm, mean in zip(results.arms.values(), means, strict=True):
            others += _covers(arm.doubly_robust, mean)
        if results.ratios:
            others += _covers(results.ratios["risk_ratio"]["doubly_robust"], means[1] / means[0])
    covariates = np.concatenate([site.covariates for site in world.sites])
    for level, group in enumerate(results.subgroups):
        column = covariates[:, list(study.covariates).index(group.covariate)]
        others += _covers(group.effects["doubly_robust"], effects[column == level].mean())
    patients, truth = result.model.predict(world.test.covariates, world.names[0]), world.test.effect
    return {
        "error": found.estimate - effects[counted].mean(),
        "half_width": (found.ci_high - found.ci_low) / 2,
        "covered": _covers(found, effects[counted].mean()),
        "sites": [
            covered
            for site, each in results.site_effects.items()
            for covered in _covers(
                each[results.primary], effects[counted & (site_of == site)].mean()
            )
        ],
        "others": others,
        "patient_error": float(np.sqrt(np.mean((patients.effect - truth) ** 2))),
        "patients": float(
            np.mean((patients.effect_low <= truth) & (truth <= patients.effect_high))
        ),
    }


def stroke(name: str, epsilon: float | None, seed: int) -> Figures:
    trial = name == "trial"
    study = privacy_worlds.stroke_study(epsilon, 0.5 if trial else None, seed)
    cohorts = privacy_worlds.stroke_cohorts()
    if not trial:
        cohorts = privacy_worlds.confounded_stroke_cohorts(seed)
    found = run(study, cohorts).effects["doubly_robust"]
    w, y = (
        np.concatenate([getattr(c, key) for c in cohorts.values()])
        for key in ("treatment", "outcome")
    )
    return {
        "estimate": found.estimate,
        "half_width": (found.ci_high - found.ci_low) / 2,
        "crude": y[w == 1].mean() - y[w == 0].mean(),
    }


def audited(factor: float) -> Figures:
    real = noise.mechanism
    with patch.object(noise, "mechanism", lambda sd: real(factor * sd)):
        return vars(privacy_audit.audit(AUDIT_TRIALS))


def _cases(runs: dict[str, dict[float, int]]) -> list[Figures]:
    """Seed by seed, so that a run which is stopped early has some of everything."""
    cases = [
        {"name": name, "epsilon": epsilon, "seed": FIRST_SEED + index}
        for name, counts in runs.items()
        for epsilon, count in counts.items()
        for index in range(count)
    ]
    return sorted(cases, key=lambda case: case["seed"])


def main() -> None:
    runs = {name: counts for name, (_, _, counts) in WORLDS.items()}
    plain = {"name": "trial", "epsilon": None, "seed": FIRST_SEED}
    trial = measured(OUT / "stroke.jsonl", stroke, [plain, *_cases(STROKE)])
    audits = measured(OUT / "audit.jsonl", audited, [{"factor": 1.0}, {"factor": 0.5}])
    write_page(measured(OUT / "worlds.jsonl", simulated, _cases(runs)), trial, audits)


if __name__ == "__main__":
    main()
