"""`simulate` and `demo`: a whole study on this machine."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from causalrff.cli.progress import show_progress
from causalrff.cli.summary import print_summary
from causalrff.common.errors import InputError

if TYPE_CHECKING:
    from causalrff.api import Result
    from causalrff.simulation.sources import Sources

PolicyOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A policy.toml that every site applies.")
]


def simulate(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    site: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="A site and its data; repeat it.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One file with every site's rows.")
    ] = None,
    site_column: Annotated[
        str | None, typer.Option(metavar="COL", help="The column of --data that names the site.")
    ] = None,
    transport: Annotated[
        Literal["memory", "grpc"], typer.Option(help="grpc starts one process for each site.")
    ] = "memory",
    mapping: Annotated[
        list[str] | None, typer.Option(metavar="NAME=FILE", help="A site's mapping.toml.")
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
) -> None:
    """Rehearse a study on this machine, with every site's data at hand."""
    from causalrff.simulation.sources import Sources

    mappings = _pairs("--mapping", mapping)
    if site and data is None and site_column is None:
        sources = Sources.of_sites(_pairs("--site", site), mappings)
    elif not site and data is not None and site_column is not None:
        sources = Sources.of_column(data, site_column, mappings)
    else:
        raise InputError("give either --site NAME=FILE for each site, or --data and --site-column.")
    if not epsilon:
        _run(study, sources, transport, policy, out, transcript)
        return
    from causalrff.cli.epsilon_text import cost_table
    from causalrff.simulation.epsilons import plans_at, rehearse

    plans = plans_at(study, epsilon)
    result = _run(study, sources, transport, policy, out, transcript)
    with show_progress() as progress:
        rehearsed = list(rehearse(plans, sources, progress))
    typer.echo(f"\n{cost_table(result.results, rehearsed)}")


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the data and the results here.")
    ] = None,
    policy: PolicyOption = None,
) -> None:
    """Watch four generated hospitals and a coordinator find an effect that confounding hides."""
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
) -> "Result":
    from causalrff.api import run_simulation

    if out is not None:
        _check_writable(out)
    with show_progress() as progress:
        result = run_simulation(study, sources, transport, policy, progress, transcript)
    if transcript is not None:
        typer.echo(f"All that a coordinator would learn is in {transcript}.", err=True)
    if out is not None:
        result.save(out)
        typer.echo(f"The results are in {out}; start with {out / 'report.html'}.", err=True)
    print_summary(result.results)
    return result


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


def _pairs(option: str, values: list[str] | None) -> dict[str, Path]:
    pairs = {}
    for value in values or []:
        name, _, path = value.partition("=")
        # A name may hold "=" too, so the first cut that leaves a file is the one meant.
        for cut in (at for at, letter in enumerate(value) if letter == "="):
            if Path(value[cut + 1 :]).is_file():
                name, path = value[:cut], value[cut + 1 :]
                break
        if not name or not path:
            raise InputError(f"{option} {value!r} is not NAME=FILE. Write it as {option} uk=FILE.")
        if name in pairs:
            raise InputError(f"{option} names {name!r} twice. Give each site once.")
        pairs[name] = Path(path)
    return pairs
