"""`simulate` and `demo`: a whole study on this machine."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from causalrff.cli.progress import show_progress
from causalrff.cli.source_options import (
    DataOption,
    MappingOption,
    PolicyOption,
    SiteColumnOption,
    SiteOption,
    chosen_codes,
    chosen_sources,
)
from causalrff.cli.summary import print_summary
from causalrff.common.errors import InputError
from causalrff.simulation.processes import loading_early

if TYPE_CHECKING:
    from causalrff.api import Result
    from causalrff.common.results.blinding import Diagnostics
    from causalrff.simulation.sources import Sources


def simulate(
    context: typer.Context,
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    site: SiteOption = None,
    data: DataOption = None,
    site_column: SiteColumnOption = None,
    transport: Annotated[
        Literal["memory", "grpc"], typer.Option(help="grpc starts one process for each site.")
    ] = "memory",
    mapping: MappingOption = None,
    codes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="For a plan with codes: all the sites' rows of patient id and code. Or repeat it "
            "as NAME=FILE.",
        ),
    ] = None,
    policy: PolicyOption = None,
    transcript: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write all that a coordinator would learn, as lines of JSON. The sites apply the "
            "default policy, unless given --policy.",
        ),
    ] = None,
    epsilon: Annotated[
        list[float] | None,
        typer.Option(metavar="NUMBER", help="Also show what this privacy would cost; repeat it."),
    ] = None,
    unblind: Annotated[
        bool,
        typer.Option("--unblind", help="Go on from the diagnostics of a blinded study in --out."),
    ] = False,
) -> None:
    """Rehearse a study on this machine, with every site's data at hand."""
    if transport == "grpc":
        context.with_resource(loading_early())
    from causalrff.cli.diagnostics_text import show_diagnostics
    from causalrff.server.pipeline.blinding import StillBlinded

    sources = chosen_sources(site, data, site_column, mapping)
    sources = sources.with_codes(chosen_codes(codes), site_column)
    if not epsilon:
        try:
            _run(
                study, sources, transport, policy, out, transcript, _seen(out) if unblind else None
            )
        except StillBlinded as stop:
            show_diagnostics(stop.diagnostics, out, "run this command again with --unblind")
        return
    from causalrff.cli.epsilon_text import cost_table
    from causalrff.simulation.epsilons import plans_at, rehearse

    plans = plans_at(study, epsilon)
    result = _run(study, sources, transport, policy, out, transcript)
    with show_progress() as progress:
        rehearsed = list(rehearse(plans, sources, progress))
    typer.echo(f"\n{cost_table(result.results, rehearsed)}")


def demo(
    context: typer.Context,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the data and the results here.")
    ] = None,
    policy: PolicyOption = None,
) -> None:
    """Watch four generated hospitals and a coordinator find an effect that confounding hides."""
    context.with_resource(loading_early())
    from causalrff.simulation.demo import INTRODUCTION, comparison, write_demo_files
    from causalrff.simulation.sources import Sources

    typer.echo(INTRODUCTION, err=True)
    with tempfile.TemporaryDirectory() as scratch:
        if out is not None:
            _check_writable(out)
        study, files = write_demo_files((out or Path(scratch)) / "data")
        result = _run(study, Sources.of_sites(files), "grpc", policy, out)
    typer.echo(comparison(result.results))


def _run(
    study: Path,
    sources: "Sources",
    transport: Literal["memory", "grpc"],
    policy: Path | None,
    out: Path | None,
    transcript: Path | None = None,
    seen: "Diagnostics | None" = None,
) -> "Result":
    from causalrff.api import run_simulation

    if out is not None:
        _check_writable(out)
    with show_progress() as progress:
        result = run_simulation(study, sources, transport, policy, progress, transcript, seen)
    if transcript is not None:
        typer.echo(f"All that a coordinator would learn is in {transcript}.", err=True)
    if out is not None:
        result.save(out)
        typer.echo(f"The results are in {out}; start with {out / 'report.html'}.", err=True)
    print_summary(result.results)
    return result


def _seen(out: Path) -> "Diagnostics":
    from causalrff.report.folder import read_diagnostics

    if found := read_diagnostics(out):
        return found
    raise InputError(f"--unblind: {out} has no diagnostics. Run this without --unblind first.")


def _check_writable(out: Path) -> None:
    """Before the study runs, so that a typing slip does not cost its result."""
    from causalrff.report.folder import check_folder

    check_folder(out)
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"--out {out}: {error.strerror}. Give a folder that you can write to."
        ) from None
