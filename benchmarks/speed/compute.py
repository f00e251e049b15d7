"""What the arithmetic costs: against pooling, against the machine, and as rows and sites grow."""

import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import causalrff
from benchmarks.peers import boosted_causal_forest, pooled_effects
from benchmarks.store import Figures
from benchmarks.stroke import STUDY, stroke_sites
from benchmarks.worlds import World, family_world
from causalrff.common.queries.designs import Design
from causalrff.common.queries.rows import DEFAULT_CACHE_BYTES, Rows


def against_pooling() -> Figures:
    """The whole command over gRPC, and a causal forest's fit on the same rows already in memory."""
    world, found = family_world(0, [35_000] * 3, [0] * 3, inputs=20), {}
    began = time.perf_counter()
    errors = pooled_effects(boosted_causal_forest(), world) - world.test.effect
    found["forest"] = {"seconds": time.perf_counter() - began, "pehe": np.sqrt(np.mean(errors**2))}
    for confounding in ("measured", "latent"):
        with _files(world, confounding, "csv") as arguments:
            cost, result = _simulate(*arguments, "--transport", "grpc")
        found[confounding] = cost | {"pehe": world.root_pehe(result)}
    return found


def site_gradient() -> Figures:
    """One round's arithmetic at a site of 35,000 rows, and its two matrix products alone."""
    found = {}
    for outcome in ("continuous", "binary"):
        world = family_world(0, [35_000], [0], inputs=20, binary=outcome == "binary")
        model, (cohort,) = world.fit().model, world.cohorts().values()
        for name, budget in (("cached", DEFAULT_CACHE_BYTES), ("past the cache budget", 0)):
            rows = Rows(model.study, cohort, cache_bytes=budget)
            designs = [Design(rows, model.fitted.heads, head) for head in range(2)]
            with threadpool_limits(1):
                seconds, bare = np.sum([_gradient_seconds(each) for each in designs], axis=0)
            found[f"{outcome}, {name}"] = {"ms": 1000 * seconds, "bare_ms": 1000 * bare}
    return found


def _gradient_seconds(design: Design) -> list[float]:
    shape = (design.columns, design.head.size)
    weights = 0.1 * np.random.default_rng(0).standard_normal(shape, np.float32)
    blocks = [design.block(index).design for index in range(design.rows.chunks)]
    columns = np.ascontiguousarray(weights.T)
    ways = (
        lambda: design.loss_and_gradient(weights),
        lambda: [(block @ columns).T @ block for block in blocks],
    )
    return [min(timeit.repeat(way, number=1, repeat=9)) for way in ways]


def growing_rows() -> Figures:
    """One site with 30 covariates, from a Parquet file, under the default cache budget."""
    found = {}
    for rows in (50_000, 500_000, 5_000_000):
        with _files(family_world(0, [rows], [0], inputs=30), "measured", "parquet") as arguments:
            found[f"{rows:,}"], _ = _simulate(*arguments)
    return found


def hospitals() -> Figures:
    """The stroke trial in memory: by country, and by hospital."""
    largest = pl.concat(stroke_sites(least_rows=200).values())
    everybody = pl.concat(stroke_sites().values())
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "trial.csv"
        for name, rows, column in [
            ("The 17 largest countries", largest, "COUNTRY"),
            ("The same rows by hospital", largest, "HOSPNUM"),
            ("Every hospital", everybody, "HOSPNUM"),
        ]:
            rows.write_csv(data)
            cost, result = _simulate(STUDY, "--data", data, "--site-column", column)
            effect = result.effects["doubly_robust"].model_dump()
            found[name] = cost | effect | {"sites": len(result.results.sites)}
    return found


def demo() -> Figures:
    return _command("demo")


@contextmanager
def _files(world: World, confounding: str, form: str) -> Iterator[list[object]]:
    """The arguments of `simulate`, for a study file and a data file for each site."""
    study = world.study(confounding)
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder) / "study.toml"
        plan.write_text(
            f'name = "speed"\nconfounding = "{confounding}"\ntreatment.column = "w"\n'
            'outcome = { column = "y", type = "continuous" }\n'
            + "".join(f'covariates.{name}.type = "continuous"\n' for name in study.covariates)
        )
        arguments: list[object] = [plan]
        for name, site in zip(world.names, world.sites, strict=True):
            rows = pl.from_numpy(site.covariates, list(study.covariates))
            rows = rows.with_columns(w=site.treatment.astype(int), y=site.outcome)
            path = plan.with_name(f"{name}.{form}")
            getattr(rows, f"write_{form}")(path)
            arguments += ["--site", f"{name}={path}"]
        yield arguments


def _simulate(*arguments: object) -> tuple[Figures, causalrff.Result]:
    with tempfile.TemporaryDirectory() as out:
        return _command("simulate", *arguments, "--out", out), causalrff.load(out)


def _command(*arguments: object) -> Figures:
    """Its wall time, and the peak memory of its largest process."""
    # A process inherits the peak of the one that starts it, so a small one stands in between.
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, "-m", "causalrff"]
    began = time.perf_counter()
    kibibytes = int(subprocess.check_output([*command, *map(str, arguments)]))
    return {"seconds": time.perf_counter() - began, "gib": kibibytes / 2**20}
