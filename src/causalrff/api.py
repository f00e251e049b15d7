"""The Python interface."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal

import polars as pl

from causalrff.client.site.policy import Policy, read_policy
from causalrff.common.data import Source
from causalrff.common.errors import InputError, RunError
from causalrff.common.models.transfer import minimax_lower_bound
from causalrff.common.names import counted
from causalrff.common.results import Caution, Estimate, Results
from causalrff.common.results.blinding import Blinding, Diagnostics
from causalrff.common.results.feasibility import Feasibility
from causalrff.common.results.model import Model
from causalrff.common.study.plan import Study, read_study, read_with_order
from causalrff.report.feasibility import feasibility_rows, write_feasibility
from causalrff.report.folder import read_folder, write_diagnostics, write_folder
from causalrff.report.wording import answer
from causalrff.server.pipeline.blinding import StillBlinded, now
from causalrff.server.pipeline.infer.left_out import DescribedT
from causalrff.server.pipeline.session import Progress
from causalrff.simulation.feasibility import rehearse_feasibility
from causalrff.simulation.sources import Mappings, Sources, empty_site_warning
from causalrff.simulation.transcript import transcribing

__all__ = [
    "Blinded",
    "Feasible",
    "InputError",
    "Model",
    "Result",
    "RunError",
    "diagnose",
    "feasibility",
    "load",
    "minimax_lower_bound",
    "simulate",
]

Transport = Literal["memory", "grpc"]


@dataclass(frozen=True, eq=False)
class Result:
    """A finished study: `results` has all that results.json has, and `model` predicts."""

    results: Results
    model: Model

    @property
    def effects(self) -> dict[str, Estimate]:
        """The "crude", "causalrff" and "doubly_robust" average effects."""
        return self.results.effects

    @property
    def primary(self) -> str:
        """Which of `effects` to quote."""
        return self.results.primary

    @property
    def site_effects(self) -> dict[str, dict[str, Estimate]]:
        """The same three effects at each site, by the name of the site."""
        return self.results.site_effects

    @property
    def warnings(self) -> list[Caution]:
        """What to know before trusting the effects. Each has a `code` and a `message`."""
        return self.results.warnings

    def save(self, folder: Path | str) -> None:
        """Write results.json, model.npz, report.html and the report's tables into `folder`.

        Earlier results there are replaced whole or not at all, and other files are left alone.
        Raises `InputError` if one of those has a name that results use, and `OSError` if the folder
        cannot be written.
        """
        write_folder(self.results, self.model, Path(folder))

    def __repr__(self) -> str:
        return f"<Result with {counted(len(self.warnings), 'warning')}: {answer(self.results)}>"


def load(folder: Path | str) -> Result:
    """Read the result that `Result.save`, or a command's `--out`, wrote in `folder`.

    Raises `InputError` if the folder has none, or a damaged one.
    """
    return Result(*read_folder(Path(folder)))


@dataclass(frozen=True, eq=False)
class Feasible:
    """How many patients each site could give: `counts` has all that feasibility.json has."""

    counts: Feasibility

    @property
    def table(self) -> pl.DataFrame:
        """feasibility.csv, as a polars frame."""
        return pl.DataFrame(list(feasibility_rows(self.counts)), infer_schema_length=None)

    def save(self, folder: Path | str) -> None:
        """Write feasibility.json and feasibility.csv into `folder`."""
        write_feasibility(self.counts, Path(folder))

    def __repr__(self) -> str:
        return repr(self.table)


def feasibility(
    study: Path | str,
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


def run_feasibility(study: Path | str, sources: Sources, policy: Path | str | None) -> Feasible:
    """`feasibility` of a `study` under any `policy`, for a command with its own `sources`."""
    rules = Policy() if policy is None else read_policy(Path(policy))
    return Feasible(rehearse_feasibility(*read_with_order(Path(study)), sources, rules))


def simulate(
    study: Path | str,
    sites: Mapping[str, Source],
    *,
    mappings: Mappings | None = None,
    transport: Transport = "memory",
    policy: Path | str | None = None,
    transcript: Path | str | None = None,
) -> Result:
    """Run the study file `study` on this machine, playing every site and the coordinator.

    `sites` gives each site's rows by its name, as a path or a pandas or polars frame. `mappings`
    gives the path of a mapping file for any site that needs one. With `transport="grpc"`, real
    daemons and a coordinator run on loopback, and give the same result. `policy` is the path of a
    policy file for every site to apply. `transcript` is the path of a file to write with all that a
    coordinator would learn; the sites then apply the default policy unless given another.

    Raises `InputError` for a fault in a file or an argument, and `RunError` if the study cannot
    finish.
    """
    if _plan(study).blinded:
        raise InputError("the plan is blinded. Call diagnose(...), and then its unblind().")
    sources = Sources.of_sites(sites, mappings)
    return run_simulation(study, sources, transport, policy, _quiet, transcript)


@dataclass(frozen=True, eq=False)
class Blinded:
    """A study that has stopped: `diagnostics` has all that diagnostics.json has."""

    diagnostics: Diagnostics
    _go_on: Callable[[Diagnostics], Result]

    def save(self, folder: Path | str) -> None:
        """Write diagnostics.json and diagnostics.html into `folder`."""
        write_diagnostics(self.diagnostics, Path(folder))

    def unblind(self) -> Result:
        """Compute the effects. Raises `InputError` if the plan or the data have changed since."""
        return self._go_on(self.diagnostics)

    def __repr__(self) -> str:
        return f"<Blinded study with {counted(len(self.diagnostics.warnings), 'warning')}>"


def diagnose(
    study: Path | str,
    sites: Mapping[str, Source],
    *,
    mappings: Mappings | None = None,
    transport: Transport = "memory",
    policy: Path | str | None = None,
    transcript: Path | str | None = None,
) -> Blinded:
    """Run a `study` that has `blinded = true` up to its diagnostics, and compute no effect.

    `sites`, `mappings`, `transport`, `policy` and `transcript` are as for `simulate`.
    """
    if not _plan(study).blinded:
        raise InputError("the plan is not blinded. Add blinded = true, or call simulate(...).")
    sources = Sources.of_sites(sites, mappings)
    run = partial(run_simulation, study, sources, transport, policy, _quiet, transcript)
    try:
        run()
    except StillBlinded as stop:
        return Blinded(stop.diagnostics, run)
    raise AssertionError("a blinded study went past its diagnostics")


def _plan(study: Path | str) -> Study:
    if not isinstance(study, str | PathLike):
        raise InputError("the study must be the path of a study file. Write it as TOML first.")
    return read_study(Path(study))


def _quiet(stage: str, rounds: int) -> None:
    pass


def run_simulation(
    study: Path | str,
    sources: Sources,
    transport: Transport,
    policy: Path | str | None,
    progress: Progress,
    transcript: Path | str | None = None,
    seen: Diagnostics | None = None,
) -> Result:
    """`simulate` for the commands, which have their own `sources` of rows and show `progress`.

    `study`, `transport`, `policy` and `transcript` are as for `simulate`. A blinded study raises
    `StillBlinded`, unless its diagnostics are those that were `seen` before.
    """
    if transport == "memory":
        from causalrff.simulation.memory import run
    elif transport == "grpc":
        from causalrff.simulation.loopback import run
    else:
        raise InputError(f'the transport {transport!r} is unknown. Use "memory" or "grpc".')
    rules = None if transcript is None else Policy()
    if policy is not None:
        rules = read_policy(Path(policy))
    plan = _plan(study)
    if seen and not plan.blinded:
        raise InputError("the plan is not blinded, so there is nothing to unblind.")
    sources, empty = sources.without_empty_sites(plan)
    with nullcontext() if transcript is None else transcribing(Path(transcript)) as wrap:
        results, model = run(plan, sources, rules, progress, wrap, partial(_unblind, seen, empty))
    return Result(_naming_empty(results, empty), model)


def _naming_empty(found: DescribedT, empty: Mapping[str, int]) -> DescribedT:
    if not empty:
        return found
    exact = not found.study.privacy and min(empty.values()) >= found.min_cell
    warnings = [*found.warnings, empty_site_warning(empty, counts_shown=exact)]
    return found.model_copy(update={"warnings": warnings})


def _unblind(seen: Diagnostics | None, empty: Mapping[str, int], found: Diagnostics) -> Blinding:
    """A rehearsal keeps no sites between its two steps, so the second repeats the first."""
    found = _naming_empty(found, empty)
    if seen is None:
        raise StillBlinded(found)
    if found.model_copy(update={"made": seen.made}) != seen:
        raise InputError(
            "the plan, the policy or the data have changed since the diagnostics were made. Make "
            "them again before you unblind."
        )
    return Blinding(diagnostics=seen, unblinded=now())
