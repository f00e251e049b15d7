"""Time the whole `causalrff` command, as it is now or as release 0.1.0 had it."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

import causalrff
from benchmarks.store import Figures
from benchmarks.worlds import World

RELEASE = "a781b1f"

# A process inherits the peak of the one that starts it, so a small one stands in between.
_LAUNCHER = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def command(*arguments: object, source: Path | None = None) -> Figures:
    """The wall time of these `arguments`, and the peak memory of their largest process.

    The package is taken from `source`, if that is given.
    """
    words = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "causalrff"]
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    # Installing a package compiles it, and a checkout would otherwise do so within the timing.
    for folder in (source / "causalrff" if source else Path(causalrff.__file__).parent).iterdir():
        (compileall.compile_dir if folder.is_dir() else compileall.compile_file)(folder, quiet=1)
    began = time.perf_counter()
    kibibytes = int(subprocess.check_output([*words, *map(str, arguments)], env=environment))
    return {"seconds": time.perf_counter() - began, "gib": kibibytes / 2**20}


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that is then deleted."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def release() -> Iterator[Path]:
    """The `source` of release 0.1.0, from this checkout's history."""
    with scratch() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield folder / "src"


@contextmanager
def simulation(world: World, form: str) -> Iterator[tuple[list[object], Path]]:
    """The arguments that simulate a `world` from files of this `form`, and the result's folder."""
    study = world.study()
    with scratch() as folder:
        plan = folder / "study.toml"
        plan.write_text(
            'name = "speed"\nconfounding = "measured"\ntreatment.column = "w"\n'
            f'outcome = {{ column = "y", type = "{world.outcome_type}" }}\n'
            + "".join(f'covariates.{n}.type = "{c.type}"\n' for n, c in study.covariates.items())
        )
        arguments: list[object] = ["simulate", plan, "--out", folder / "result"]
        for name, site in zip(world.names, world.sites, strict=True):
            rows = pl.DataFrame(site.covariates, list(study.covariates), orient="row")
            path = folder / f"{name}.{form}"
            getattr(rows.with_columns(w=site.treatment, y=site.outcome), f"write_{form}")(path)
            arguments += ["--site", f"{name}={path}"]
        yield arguments, folder / "result"
