"""Figures kept on disk as they are measured, so that a long benchmark can stop and go on."""

import hashlib
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

import causalrff

Figures = dict[str, Any]


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(files))).hexdigest()[:16]


def source_files() -> list[Path]:
    """The product, as it is imported, and the modules that every benchmark shares."""
    # A checkout links its packages into place, and a recursive glob follows no link.
    package = Path(causalrff.__file__).parent
    inner = [file for part in package.iterdir() if part.is_dir() for file in part.rglob("*.py")]
    return [*package.glob("*.py"), *inner, *Path(__file__).parent.glob("*.py")]


# Taken on import, so that it describes the code that runs even if a file is edited meanwhile.
SOURCE = _digest(source_files())


@cache
def _first_digest(file: str) -> str:
    return _digest([Path(file)])


def measured(
    path: Path, measure: Callable[..., Figures], cases: Iterable[Figures], jobs: int = 1
) -> list[Figures]:
    """Each of the `cases` with its figures, from `measure(**case)` in `jobs` processes.

    The file at `path` keeps them. A figure there is used again only if the same source made it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    version = [SOURCE, _first_digest(inspect.getfile(measure)), np.__version__, scipy.__version__]
    # What follows the last newline is a line that a kill cut short.
    lines = path.read_text().rpartition("\n")[0].splitlines()
    known = {key: found for key, found, *made in map(json.loads, lines) if made == [version]}
    keyed = {json.dumps(case, sort_keys=True): case for case in cases}
    wanted = [key for key in keyed if key not in known]
    fresh = zip(wanted, computed(measure, [keyed[key] for key in wanted], jobs), strict=True)
    shown = {"total": len(wanted), "console": Console(file=sys.stderr), "disable": not wanted}
    with path.open("a") as file:
        file.truncate(path.read_bytes().rfind(b"\n") + 1)
        for key, found in track(fresh, path.stem, auto_refresh=False, **shown):
            known[key] = found
            print(json.dumps([key, found, version]), file=file, flush=True)
    return [case | known[key] for key, case in keyed.items()]


def computed(measure: Callable[..., Figures], cases: list[Figures], jobs: int) -> Iterator[Figures]:
    """`measure(**case)` for each of the `cases` in order, in `jobs` processes."""
    if jobs == 1:
        yield from (measure(**case) for case in cases)
        return
    with ProcessPoolExecutor(jobs) as pool:
        yield from pool.map(partial(_on_one_core, measure), cases)


def _on_one_core(measure: Callable[..., Figures], case: Figures) -> Figures:
    with threadpool_limits(1):
        return measure(**case)


def grid(**axes: Any) -> list[Figures]:
    """A case for every combination of the axes' values."""
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def column(runs: Iterable[Figures], figure: str, **case: Any) -> list[Any]:
    """One figure from each run that matches `case`."""
    return [run[figure] for run in runs if case.items() <= run.items()]
