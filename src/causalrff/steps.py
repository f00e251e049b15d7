"""The Python interface to the steps before any effect: feasibility, and blinded diagnostics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from causalrff.api import Plan, Result, Transport, quiet, read_plan, run_simulation
from causalrff.client.site.policy import Policy, read_policy
from causalrff.common.data import Source
from causalrff.common.errors import InputError
from causalrff.common.names import counted
from causalrff.common.results.blinding import Diagnostics
from causalrff.common.results.feasibility import Feasibility
from causalrff.report.feasibility import feasibility_rows, write_feasibility
from causalrff.report.folder import write_diagnostics
from causalrff.report.frames import frame, frames
from causalrff.server.pipeline.blinding import StillBlinded
from causalrff.simulation.code_sources import CodeSource
from causalrff.simulation.feasibility import rehearse_feasibility
from causalrff.simulation.sources import Mappings, Sources


@dataclass(frozen=True, eq=False)
class Feasible:
    """How many patients each site could give: `counts` has all that feasibility.json has."""

    counts: Feasibility

    @property
    def table(self) -> pl.DataFrame:
        """feasibility.csv, as a polars frame."""
        return frame(list(feasibility_rows(self.counts)))

    def save(self, folder: Path | str) -> None:
        """Write feasibility.json and feasibility.csv into `folder`."""
        write_feasibility(self.counts, Path(folder))

    def __repr__(self) -> str:
        return repr(self.table)


def feasibility(
    study: Plan,
    sites: Mapping[str, Source],
    *,
    mappings: Mappings | None = None,
    policy: Path | str | None = None,
) -> Feasible:
    """Count the eligible patients of each of `sites` by arm and criterion, as real sites would.

    `study` and `mappings` are as for `simulate`. The sites apply the default policy, unless given
    the path of another as `policy`.
    """
    return run_feasibility(study, Sources.of_sites(sites, mappings), policy)


def run_feasibility(study: Plan, sources: Sources, policy: Path | str | None) -> Feasible:
    """`feasibility` of a `study` under any `policy`, for a command with its own `sources`."""
    rules = Policy() if policy is None else read_policy(Path(policy))
    return Feasible(rehearse_feasibility(*read_plan(study), sources, rules))


@dataclass(frozen=True, eq=False)
class Blinded:
    """A study that has stopped: `diagnostics` has all that diagnostics.json has."""

    diagnostics: Diagnostics
    _go_on: Callable[[Diagnostics], Result]

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Those of `Result.tables` that need no outcome."""
        return frames(self.diagnostics)

    def save(self, folder: Path | str) -> None:
        """Write diagnostics.json and diagnostics.html into `folder`."""
        write_diagnostics(self.diagnostics, Path(folder))

    def unblind(self) -> Result:
        """Compute the effects. Raises `InputError` if the plan or the data have changed since."""
        return self._go_on(self.diagnostics)

    def __repr__(self) -> str:
        return f"<Blinded study with {counted(len(self.diagnostics.warnings), 'warning')}>"


def diagnose(
    study: Plan,
    sites: Mapping[str, Source],
    *,
    mappings: Mappings | None = None,
    codes: CodeSource | None = None,
    transport: Transport = "memory",
    policy: Path | str | None = None,
    transcript: Path | str | None = None,
) -> Blinded:
    """Run a `study` that has `blinded = true` up to its diagnostics, and compute no effect.

    `sites`, `mappings`, `codes`, `transport`, `policy` and `transcript` are as for `simulate`.
    """
    if not read_plan(study)[0].blinded:
        raise InputError("the plan is not blinded. Add blinded = true, or call simulate(...).")
    sources = Sources.of_sites(sites, mappings).with_codes(codes)
    run = partial(run_simulation, study, sources, transport, policy, quiet, transcript)
    try:
        run()
    except StillBlinded as stop:
        return Blinded(stop.diagnostics, run)
    raise AssertionError("a blinded study went past its diagnostics")
