"""The Python interface."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import polars as pl

from causalrff.client.site.policy import Policy, read_policy
from causalrff.common.data import Source
from causalrff.common.errors import InputError, RunError
from causalrff.common.models.transfer import minimax_lower_bound
from causalrff.common.names import counted
from causalrff.common.results import Caution, Estimate, Results
from causalrff.common.results.blinding import Blinding, Diagnostics
from causalrff.common.results.comparisons import ArmComparison
from causalrff.common.results.model import Model
from causalrff.common.study.plan import Study, read_with_order
from causalrff.report.folder import read_folder, write_folder
from causalrff.report.frames import frames
from causalrff.report.wording import answer
from causalrff.server.pipeline.blinding import StillBlinded, now
from causalrff.server.pipeline.infer.codes import unmatched_warning
from causalrff.server.pipeline.infer.left_out import DescribedT
from causalrff.server.pipeline.session import Progress
from causalrff.simulation.code_sources import CodeSource
from causalrff.simulation.sources import Mappings, Sources, empty_site_warning
from causalrff.simulation.transcript import transcribing

__all__ = [
    "InputError",
    "Model",
    "Result",
    "RunError",
    "load",
    "minimax_lower_bound",
    "simulate",
]

Plan = Path | str | Mapping[str, Any]
Transport = Literal["memory", "grpc"]


@dataclass(frozen=True, eq=False)
class Result:
    """A finished study: `results` has all that results.json has, and `model` predicts."""

    results: Results
    model: Model

    @property
    def effects(self) -> dict[str, Estimate]:
        """The "crude", "causalrff" and "doubly_robust" average effects, of the first comparison."""
        return self.results.effects

    @property
    def comparisons(self) -> list[ArmComparison]:
        """If the plan lists its `arms`: each `arm` after the first, with its `effect`."""
        return self.results.comparisons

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

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Each CSV file of the result folder as a polars frame, by its name without ".csv"."""
        return frames(self.results)

    def save(self, folder: Path | str) -> None:
        """Write results.json, model.npz, report.html and its tables and figures into `folder`.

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


def simulate(
    study: Plan,
    sites: Mapping[str, Source],
    *,
    mappings: Mappings | None = None,
    codes: CodeSource | None = None,
    transport: Transport = "memory",
    policy: Path | str | None = None,
    transcript: Path | str | None = None,
) -> Result:
    """Run a `study` on this machine, playing every site and the coordinator.

    `study` is the path of a study file, or a dict with the same keys.
    `sites` gives each site's rows by its name, as a path or a pandas or polars frame. `mappings`
    gives the path of a mapping file for any site that needs one. With `transport="grpc"`, real
    daemons and a coordinator run on loopback, and give the same result. `policy` is the path of a
    policy file for every site to apply. `transcript` is the path of a file to write with all that a
    coordinator would learn; the sites then apply the default policy unless given another.
    For a plan with [codes], `codes` is a table of patient id and code for all the sites, or a dict
    with one for each.

    Raises `InputError` for a fault in a file or an argument, and `RunError` if the study cannot
    finish.
    """
    if read_plan(study)[0].blinded:
        raise InputError("the plan is blinded. Call diagnose(...), and then its unblind().")
    sources = Sources.of_sites(sites, mappings).with_codes(codes)
    return run_simulation(study, sources, transport, policy, quiet, transcript)


def read_plan(study: Plan) -> tuple[Study, list[str]]:
    """The plan that a user gave as `study`, and the order of its criteria."""
    if not isinstance(study, str | PathLike | Mapping):
        raise InputError("the study must be the path of a study file, or a dict with its keys.")
    return read_with_order(study if isinstance(study, Mapping) else Path(study))


def quiet(stage: str, rounds: int) -> None:
    """The `Progress` that shows no `stage` or `rounds`."""


def run_simulation(
    study: Plan,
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
    plan = read_plan(study)[0]
    if seen and not plan.blinded:
        raise InputError("the plan is not blinded, so there is nothing to unblind.")
    if plan.codes and not sources.codes:
        raise InputError("the plan has [codes]. Give their table with --codes (codes= in Python).")
    if sources.codes and not plan.codes:
        raise InputError("the plan has no [codes], so it would use none. Add that line to its end.")
    if fault := plan.target_fault(sources.names):  # or its file would be faulted for its columns
        raise InputError(fault)
    sources, empty = sources.without_empty_sites(plan)
    with nullcontext() if transcript is None else transcribing(Path(transcript)) as wrap:
        unblind = partial(_unblind, seen, sources, empty)
        results, model = run(plan, sources, rules, progress, wrap, unblind)
    return Result(_naming_unused(results, sources, empty), model)


def _naming_unused(found: DescribedT, sources: Sources, empty: Mapping[str, int]) -> DescribedT:
    """With a warning for the rows that no site of the simulation was given."""
    warnings = list(found.warnings)
    if empty:
        exact = not found.study.privacy and min(empty.values()) >= found.min_cell
        warnings.append(empty_site_warning(empty, counts_shown=exact))
    if sources.codes and (count := sources.codes.unmatched):
        warnings.append(unmatched_warning(f"{count:,}" if count >= found.min_cell else "a few"))
    return found.model_copy(update={"warnings": warnings})


def _unblind(
    seen: Diagnostics | None, sources: Sources, empty: Mapping[str, int], found: Diagnostics
) -> Blinding:
    """A rehearsal keeps no sites between its two steps, so the second repeats the first."""
    found = _naming_unused(found, sources, empty)
    if seen is None:
        raise StillBlinded(found)
    if found.model_copy(update={"made": seen.made}) != seen:
        raise InputError(
            "the plan, the policy or the data have changed since the diagnostics were made. Make "
            "them again before you unblind."
        )
    return Blinding(diagnostics=seen, unblinded=now())
