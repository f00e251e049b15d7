"""What a whole study costs: against pooling and the last release, and as rows and sites grow.

Each function takes a `scale`, by which its numbers of rows or sites are multiplied.
"""

import os
import time
from collections.abc import Callable
from operator import itemgetter

import numpy as np
import polars as pl

import causalrff
from benchmarks.double_ml import double_ml
from benchmarks.peers import boosted_causal_forest, pooled_effects
from benchmarks.speed.commands import command, release, scratch, simulation
from benchmarks.store import Figures
from benchmarks.stroke import STUDY, stroke_sites
from benchmarks.worlds import REPORTING_SEED, TEST_ROWS, Sample, World, continuous, family_world
from causalrff.common.models.likelihoods import sigmoid
from causalrff.common.records import Array


def narrow_world(rows: int, binary: bool) -> World:
    """Three sites of `rows` each, with 3 binary covariates of 8. An outcome may be `binary`."""
    random = np.random.default_rng(REPORTING_SEED)

    def sample(count: int) -> Sample:
        x = np.column_stack([random.random((count, 3)) < 0.4, random.normal(size=(count, 5))])
        treatment = (random.random(count) < sigmoid(0.6 * x[:, 3] + x[:, 0] - 0.4)).astype(float)
        control = np.sin(x[:, 3]) + 0.5 * x[:, 4] + x[:, 0] * (1 + 0.5 * x[:, 5]) - x[:, 2]
        arms = np.array([control, control + 0.5 + 0.5 * np.tanh(x[:, 4]) + 0.5 * x[:, 1]])
        arms = sigmoid(arms) if binary else arms
        mean = np.where(treatment, arms[1], arms[0])
        outcome = random.binomial(1, mean) if binary else random.normal(mean)
        return Sample(x, treatment, outcome.astype(float), *arms)

    covariates = [{"type": "binary"}] * 3 + continuous(5)
    kind = "binary" if binary else "continuous"
    return World([sample(rows) for _ in range(3)], sample(TEST_ROWS), covariates, kind)


def against_pooling(scale: float, covariates: int, outcome: str) -> Figures:
    """The whole command over gRPC, and the peers' fits on the same rows already in memory.

    The world has 8 or 20 `covariates`, and an `outcome` of that type. Our few seconds are the
    median of three runs. DoubleML has the better of one core and all, since threads can slow it.
    """
    rows, binary = int(35_000 * scale), outcome == "binary"
    if covariates == 8:
        world = narrow_world(rows, binary)
    else:
        world = family_world(REPORTING_SEED, [rows] * 3, [0] * 3, inputs=covariates, binary=binary)
    with simulation(world, "csv") as (arguments, out):
        times = [command(*arguments, "--transport", "grpc")["seconds"] for _ in range(3)]
        ours = {"seconds": np.median(times), "pehe": world.root_pehe(causalrff.load(out))}

    def timed(effects: Callable[[], Array]) -> Figures:
        began = time.perf_counter()
        pehe = np.sqrt(np.mean((effects() - world.test.effect) ** 2))
        return {"seconds": time.perf_counter() - began, "pehe": pehe}

    def boosted(cores: int) -> Figures:
        return timed(lambda: double_ml(world, cores)[1])

    return {
        "ours": ours,
        "double_ml": min(map(boosted, {1, os.cpu_count() or 1}), key=itemgetter("seconds")),
        "forest": timed(lambda: pooled_effects(boosted_causal_forest(), world)),
    }


def growing_rows(scale: float, rows: int) -> Figures:
    """One site with so many `rows`, 20 covariates and a binary outcome, from a Parquet file."""
    world = family_world(REPORTING_SEED, [int(rows * scale)], [0], inputs=20, binary=True)
    with simulation(world, "parquet") as (arguments, _):
        return command(*arguments)


def _small_sites(sites: float) -> World:
    count = max(round(sites), 2)
    return family_world(REPORTING_SEED, [100] * count, [0] * count)


def against_release(scale: float) -> Figures:
    """100 sites of 100 rows over gRPC, with masks, and under release 0.1.0, which had none."""
    found = {}
    with release() as source:
        for name, package in (("ours", None), ("release", source)):
            with simulation(_small_sites(100 * scale), "csv") as (arguments, _):
                found[name] = command(*arguments, "--transport", "grpc", source=package)
    return found


def growing_sites(scale: float, sites: int) -> Figures:
    """So many `sites` of 100 rows, in memory, with the size of their result folder."""
    with simulation(_small_sites(sites * scale), "csv") as (arguments, out):
        cost = command(*arguments)
        return cost | {"mb": sum(file.stat().st_size for file in out.rglob("*")) / 1e6}


def hospitals(scale: float, column: str) -> Figures:
    """The stroke trial's largest countries in memory, with a site for each value of a `column`."""
    countries = list(stroke_sites(least_rows=200).values())
    with scratch() as folder:
        data, out = folder / "trial.csv", folder / "result"
        pl.concat(countries[: max(round(len(countries) * scale), 2)]).write_csv(data)
        cost = command("simulate", STUDY, "--data", data, "--site-column", column, "--out", out)
        result = causalrff.load(out)
    effect = result.effects["doubly_robust"].model_dump()
    return cost | effect | {"sites": len(result.results.sites)}


def demo(scale: float) -> Figures:
    """`causalrff demo`, which has one size."""
    with scratch() as folder:
        return command("demo", "--out", folder / "demo")
