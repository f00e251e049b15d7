"""Starting and stopping a loopback federation's site processes.

This module is quick to import, so that they can load while the coordinator does.
"""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

MOST_LONE_SITES = 32  # past this many, sites share processes
SHARED_PROCESSES = 4
# At Python's usual 700, searching for garbage is an eighth of the time that imports take.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000

PROGRAM = "-m", "causalrff.simulation.site_process"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class SiteProcesses:
    """The sites' processes. They start to load at once, and are told their folders later."""

    def __init__(self) -> None:
        self._shares: list[Sequence[str]] = []
        self._starter = subprocess.Popen(
            [sys.executable, "-P", *PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD,
        )

    def begin(self, folders: Mapping[str, Path]) -> None:
        """Start a daemon in each of `folders`, which go by the sites' names."""
        sites = list(folders)
        count = len(sites) if len(sites) <= MOST_LONE_SITES else SHARED_PROCESSES
        self._shares = [sites[first::count] for first in range(count)]
        line = json.dumps([[str(folders[site]) for site in share] for share in self._shares])
        assert self._starter.stdin
        with suppress(BrokenPipeError):  # `have_ended` tells of it
            self._starter.stdin.write(f"{line}\n".encode())
            self._starter.stdin.flush()

    def have_ended(self, patience: float = 0.0) -> bool:
        """Whether they have ended, waiting up to `patience` seconds. When one ends, all do."""
        with suppress(subprocess.TimeoutExpired):
            self._starter.wait(patience)
        return self._starter.returncode is not None

    def first_lost(self) -> tuple[str, int]:
        """Once they have ended: a site of the process that did so first, and its exit status."""
        assert self._starter.stdout
        said = self._starter.stdout.read().split()
        position, status = map(int, said or (0, self._starter.wait()))
        return self._shares[position][0], status

    def close(self) -> None:
        """End them all, and wait until they have."""
        if not self._shares:
            self._starter.kill()
        with suppress(BrokenPipeError), self._starter:
            pass  # leaving the block closes its input, and waits for it


_loading: list[SiteProcesses] = []


@contextmanager
def loading_early() -> Iterator[None]:
    """Start the processes that `site_processes` gives next, before a command's own slow imports."""
    with closing(SiteProcesses()) as processes:
        _loading.append(processes)
        usual = gc.get_threshold()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            yield
        finally:
            _loading.clear()
            gc.set_threshold(*usual)


def site_processes() -> SiteProcesses:
    """Any that are `loading_early`, or else new ones."""
    return _loading.pop() if _loading else SiteProcesses()
