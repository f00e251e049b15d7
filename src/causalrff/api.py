"""The Python interface."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Literal

from causalrff.client.site.policy import read_policy
from causalrff.common.data import Source
from causalrff.common.errors import InputError, RunError
from causalrff.common.models.transfer import minimax_lower_bound
from causalrff.common.names import counted
from causalrff.common.results import Caution, Estimate, Results
from causalrff.common.results.model import Model
from causalrff.common.study.plan import read_study
from causalrff.report.folder import read_folder, write_folder
from causalrff.report.wording import answer
from causalrff.server.pipeline.session import Progress
from causalrff.simulation.sources import Mappings, Sources, empty_site_warning

__all__ = ["InputError", "Model", "Result", "RunError", "load", "minimax_lower_bound", "simulate"]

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
        return self.results.site_effects

    @property
    def warnings(self) -> list[Caution]:
        return self.results.warnings

    def save(self, folder: Path | str) -> None:
        """Write results.json, model.npz, report.html, and the report's tables as CSV."""
        write_folder(self.results, self.model, Path(folder))

    def __repr__(self) -> str:
        return f"<Result with {counted(len(self.warnings), 'warning')}: {answer(self.results)}>"


def load(folder: Path | str) -> Result:
    """Read what `Result.save`, or a command's `--out`, wrote."""
    return Result(*read_folder(Path(folder)))


def simulate(
    study: Path | str,
    sites: Mapping[str, Source],
    *,
    mappings: Mappings | None = None,
    transport: Transport = "memory",
    policy: Path | str | None = None,
) -> Result:
    """Run a study file on this machine, with a path or a pandas or polars frame for each site."""
    if not isinstance(study, str | PathLike):
        raise InputError("the study must be the path of a study file. Write it as TOML first.")
    sources = Sources.of_sites(sites, mappings)
    return run_simulation(study, sources, transport, policy, lambda stage, rounds: None)


def run_simulation(
    study: Path | str,
    sources: Sources,
    transport: Transport,
    policy: Path | str | None,
    progress: Progress,
) -> Result:
    if transport == "memory":
        from causalrff.simulation.memory import run
    elif transport == "grpc":
        from causalrff.simulation.loopback import run
    else:
        raise InputError(f'the transport {transport!r} is unknown. Use "memory" or "grpc".')
    rules = None if policy is None else read_policy(Path(policy))
    plan = read_study(Path(study))
    sources, empty = sources.without_empty_sites(plan)
    results, model = run(plan, sources, rules, progress)
    if empty:
        exact = not plan.privacy and min(empty.values()) >= results.min_cell
        warnings = [*results.warnings, empty_site_warning(empty, counts_shown=exact)]
        results = results.model_copy(update={"warnings": warnings})
    return Result(results, model)
