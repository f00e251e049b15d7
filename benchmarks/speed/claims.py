"""A study of thousands of codes, against a cross-validated lasso propensity on the pooled rows."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegressionCV

import causalrff
from benchmarks.code_worlds import Claims, CodeWorld
from benchmarks.speed.commands import command, scratch
from benchmarks.store import Figures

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


def against_lasso(scale: float, outcome: str, seed: int) -> Figures:
    """The whole command over gRPC, and the lasso on the same rows already in memory.

    Three sites have 50,000 rows times the `scale`, 5,000 codes, and an `outcome` of that type.
    """
    rows, binary = int(50_000 * scale), outcome == "binary"
    world = Claims(rows, codes=5000, confounders=30, among=500, binary=binary)(seed)
    with _simulation(world) as (arguments, out):
        ours = command(*arguments, "--transport", "grpc")
        result = causalrff.load(out)
    found = result.effects["doubly_robust"]
    chosen = np.isin(world.tables[0].names, result.results.codes.chosen)
    return {
        "ours": ours | {"error": found.estimate - world.truth},
        "lasso": _lasso(world),
        "std_error": found.std_error,
        "chosen": int(chosen.sum()),
        "confounders": int(np.sum(chosen & world.effects.all(axis=0))),
    }
