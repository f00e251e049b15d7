"""`causalrff study`: the analyst's commands."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalrff.common.errors import InputError, RunError
from causalrff.common.names import printable, quoted

if TYPE_CHECKING:
    from causalrff.client.analyst.calls import Analyst

app = typer.Typer(help="Draft a study, submit it and fetch its results.", no_args_is_help=True)

Identity = Annotated[Path, typer.Option(metavar="DIR", help="The analyst's folder.")]
RunId = Annotated[str | None, typer.Argument(metavar="[ID]", help="Your latest run, unless told.")]


def open_analyst(folder: Path) -> "Analyst":
    """The analyst in this `folder`, who is warned if their certificate is about to expire."""
    from causalrff.client.analyst.calls import Analyst

    analyst = Analyst(folder)
    if warning := analyst.identity.expiry_warning:
        tell(f"warning: {warning}.")
    return analyst


def tell(text: str) -> None:
    """Print `text` on standard error."""
    print(text, file=sys.stderr)


def _or_latest(analyst: "Analyst", run: str | None) -> str:
    if run is not None:
        return run
    if runs := analyst.runs():
        latest = runs[-1]
        if len(runs) > 1:
            tell(f"Taking your latest run, {printable(latest.id)}, of {quoted(latest.name)}.")
        return latest.id
    raise InputError("you have submitted no study yet. See `causalrff study submit`.")


@app.command()
def submit(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    identity: Identity,
    wait: Annotated[bool, typer.Option("--wait", help="Watch the run until it ends.")] = False,
) -> None:
    """Send a study to the coordinator, and print the run's id."""
    from causalrff.common.study.plan import read_study

    plan, analyst = read_study(study), open_analyst(identity)
    try:
        run = analyst.submit(plan).id
    except InputError as error:
        raise InputError(f"{study}: {error}") from None
    print(printable(run), flush=True)
    tell(f"Submitted plan {plan.plan_hash[:12]}. It starts once every site has approved it.")
    if wait:
        _watch(analyst, run)


@app.command("list")
def list_runs(identity: Identity) -> None:
    """List your runs, oldest first."""
    from causalrff.cli.run_text import state_word, table
    from causalrff.common.storage.logs import moment

    rows = [
        (run.id, run.name, state_word(run), moment(run.submitted), run.plan_hash[:12])
        for run in open_analyst(identity).runs()
    ]
    header = "Run", "Study", "State", "Submitted", "Plan"
    print(table(header, rows) if rows else "You have submitted no study yet.")


@app.command()
def status(identity: Identity, run: RunId = None) -> None:
    """Show how far a run is, whom it is waiting for, and why."""
    from causalrff.cli.run_text import describe_run

    analyst = open_analyst(identity)
    print(describe_run(analyst.status(_or_latest(analyst, run))))


@app.command()
def watch(identity: Identity, run: RunId = None) -> None:
    """Follow a run until it ends. Stopping this command does not stop the run."""
    analyst = open_analyst(identity)
    _watch(analyst, _or_latest(analyst, run))


def _watch(analyst: "Analyst", run: str) -> None:
    done = (
        "Stopped at its diagnostics. Fetch them" if follow(analyst, run) else "Finished. Fetch it"
    )
    tell(f"{done} with `causalrff study results {_whose(analyst, run)} --out DIR`.")


def _whose(analyst: "Analyst", run: str) -> str:
    return shlex.join([printable(run), "--identity", str(analyst.identity.file.parent)])


def follow(analyst: "Analyst", run: str) -> bool:
    """Show an `analyst`'s `run` until it stops, and say if it is blinded. A failure is raised."""
    from causalrff.cli.progress import show_progress
    from causalrff.cli.run_text import left_out_lines, waiting_lines
    from causalrff.client.analyst.calls import StageReporter, raise_unless_finished
    from causalrff.proto.v1 import causalrff_pb2 as wire

    told: list[str] = []

    def tell_once(*lines: str) -> None:
        for line in lines:
            if line not in told:
                tell(line)
        told[:] = lines

    with show_progress() as progress:
        stages = StageReporter(progress)
        for latest in analyst.watch(run, lambda cause: tell_once(f"Trying again: {cause}")):
            stages.show(latest)
            tell_once(*left_out_lines(latest), *waiting_lines(latest, computing=False))
    if latest.state != wire.BLINDED:
        raise_unless_finished(latest)
    return latest.state == wire.BLINDED


@app.command()
def results(
    identity: Identity,
    run: RunId = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder to save in.")] = None,
) -> None:
    """Fetch a run's results, or its blinded diagnostics."""
    from causalrff.cli.diagnostics_text import show_diagnostics
    from causalrff.cli.feasibility_text import show_feasibility
    from causalrff.cli.summary import print_summary
    from causalrff.client.analyst.calls import raise_unless_finished
    from causalrff.proto.v1 import causalrff_pb2 as wire
    from causalrff.report.folder import PAGE, write_folder

    analyst = open_analyst(identity)
    run = _or_latest(analyst, run)
    if (latest := analyst.status(run)).state == wire.BLINDED:
        then = f"causalrff study unblind {_whose(analyst, run)}"
        show_diagnostics(analyst.diagnostics(run), out, then)
        return
    raise_unless_finished(latest)
    if latest.feasibility:
        show_feasibility(analyst.feasibility(run), out)
        return
    found, model = analyst.results(run)
    # Saved before anything is printed, since a closed pipe ends the command.
    if out:
        write_folder(found, model, out)
        tell(f"The results are in {out}; start with {out / PAGE}.")
    print_summary(found)


@app.command()
def unblind(
    identity: Identity,
    run: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Your only blinded run, unless told.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Watch the run until it ends.")] = False,
) -> None:
    """Let a blinded run compute its effects. This is final."""
    from causalrff.proto.v1 import causalrff_pb2 as wire

    analyst = open_analyst(identity)
    if run is None:
        blinded = [each.id for each in analyst.runs() if each.state == wire.BLINDED]
        if len(blinded) != 1:
            raise InputError(
                f"{len(blinded) or 'none'} of your runs are waiting at their diagnostics. "
                "See `causalrff study list`, and give the id of the one to unblind."
            )
        run = blinded[0]
    analyst.unblind(run)
    print(f"Run {printable(run)} is unblinded.", flush=True)
    if wait:
        _watch(analyst, run)


@app.command()
def cancel(
    identity: Identity,
    run: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Your only open run, unless told.")
    ] = None,
) -> None:
    """End a run for good."""
    from causalrff.cli.run_text import state_word
    from causalrff.client.analyst.calls import OPEN

    analyst = open_analyst(identity)
    if run is None:
        running = [each.id for each in analyst.runs() if each.state in OPEN]
        if not running:
            raise InputError("you have no open run to cancel. See `causalrff study list`.")
        if len(running) > 1:
            raise InputError(
                f"you have {len(running)} open runs. Give the id of the one to cancel."
            )
        run = running[0]
    state = state_word(analyst.cancel(run))
    if state != "cancelled":
        raise RunError(f"run {printable(run)} had already {state}.")
    print(f"Run {printable(run)} is cancelled.")
