"""Wide studies: thousands of codes against a pooled lasso propensity, and the plan's limits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegressionCV

import causalrff
from benchmarks.code_worlds import LARGE, CodeWorld
from benchmarks.speed.commands import command, scratch, simulation
from benchmarks.store import Figures
from benchmarks.worlds import REPORTING_SEED, TEST_ROWS, Sample, World, continuous
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.study import limits

_PLAN = """\
name = "claims"
confounding = "measured"
id = "patient"
treatment.column = "w"
outcome = {{ column = "y", type = "{}" }}
{}[codes]
"""


@contextmanager
def _simulation(world: CodeWorld) -> Iterator[tuple[list[object], Path]]:
    """The arguments that simulate a `world` from Parquet files, and the result's folder."""
    with scratch() as folder:
        plan, (patients, codes) = folder / "study.toml", world.frames()
        lines = (f'covariates.{name}.type = "continuous"\n' for name in world.study().covariates)
        plan.write_text(_PLAN.format(world.outcome_type, "".join(lines)))
        arguments: list[object] = ["simulate", plan, "--out", folder / "result"]
        for option, tables in (("--site", patients), ("--codes", codes)):
            for site, table in tables.items():
                table.write_parquet(path := folder / f"{site}{option}.parquet")
                arguments += [option, f"{site}={path}"]
        yield arguments, folder / "result"


def _lasso(world: CodeWorld) -> Figures:
    """The time to fit the propensity to the `world`'s pooled rows, and its weighted estimate."""
    pairs = zip(world.sites, world.tables, strict=True)
    inputs = sparse.vstack([sparse.hstack([s.covariates, t.has[:-1].T]) for s, t in pairs], "csr")
    inputs.indices, inputs.indptr = sparse.safely_cast_index_arrays(inputs)  # as liblinear needs
    treated = np.concatenate([site.treatment for site in world.sites]) == 1
    outcome = np.concatenate([site.outcome for site in world.sites])
    # The default grid reaches 10,000, where fits are many times slower and never the best.
    peer = LogisticRegressionCV(
        Cs=np.logspace(-3, 0, 10),
        l1_ratios=[1.0],
        solver="liblinear",
        scoring="neg_log_loss",
        n_jobs=-1,
        random_state=0,
        use_legacy_attributes=False,
    )
    began = time.perf_counter()
    propensity = peer.fit(inputs, treated).predict_proba(inputs)[:, 1]
    seconds = time.perf_counter() - began
    estimate = np.average(outcome, weights=treated / propensity)
    estimate -= np.average(outcome, weights=~treated / (1 - propensity))
    return {"seconds": seconds, "error": estimate - world.truth}


def _timed(world: World) -> Figures:
    """The whole command over gRPC for a `world`, its estimate's error, and any chosen codes."""
    coded = isinstance(world, CodeWorld)
    with _simulation(world) if coded else simulation(world, "parquet") as (arguments, out):
        cost = command(*arguments, "--transport", "grpc")
        result = causalrff.load(out)
    found = result.effects["doubly_robust"]
    return cost | {
        "error": found.estimate - world.truth,
        "std_error": found.std_error,
        "crude_error": result.effects["crude"].estimate - world.truth,
        "chosen": len(result.results.codes.chosen) if coded else 0,
    }


def against_lasso(scale: float, outcome: str) -> Figures:
    """The whole command over gRPC, and the lasso on the same rows already in memory.

    Three sites have 50,000 rows times the `scale`, 5,000 codes, and an `outcome` of that type.
    """
    rows, binary = int(LARGE.rows * scale), outcome == "binary"
    world = replace(LARGE, rows=rows, binary=binary)(REPORTING_SEED)
    return _timed(world) | {"lasso": _lasso(world)}


def _wide_world(rows: int) -> World:
    """Three sites of so many `rows`, with the most covariates. Half are binary; ten confound."""
    random, half = np.random.default_rng(REPORTING_SEED), limits.MAX_COVARIATES // 2
    some = random.permutation(2 * half)[:10]

    def sample(count: int) -> Sample:
        x = np.hstack([random.normal(size=(count, half)), random.random((count, half)) < 0.5])
        z = np.where(some < half, x[:, some], 2 * x[:, some] - 1)
        treatment = (random.random(count) < sigmoid(0.25 * z.sum(axis=1))).astype(float)
        control, effect = 0.4 * z.sum(axis=1), 1 + 0.5 * z[:, 0]
        outcome = random.normal(control + treatment * effect)
        return Sample(x, treatment, outcome, control, control + effect)

    covariates = continuous(half) + [{"type": "binary"}] * half
    return World([sample(rows) for _ in range(3)], sample(TEST_ROWS), covariates)


def at_limit(scale: float, of: str, rows: int) -> Figures:
    """Three sites of so many `rows` times the `scale`, with the most `of` codes or covariates."""
    if of == "codes":
        claims = replace(LARGE, rows=int(rows * scale), codes=limits.MAX_CODES)
        return _timed(claims(REPORTING_SEED))
    return _timed(_wide_world(int(rows * scale)))
