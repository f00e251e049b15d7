"""The tree of commands. Each imports what is heavy when it runs, so that help is instant."""

from typing import Annotated

import typer

from causalrff import __version__
from causalrff.cli import (
    coordinator,
    identity,
    predict,
    simulate,
    site,
    site_check,
    study,
    study_draft,
    study_feasibility,
)

app = typer.Typer(
    help="Estimate what a treatment does across hospitals, while every row stays at its own.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    # A traceback's local variables could hold patients' values.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"causalrff {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release and exit.")
    ] = False,
) -> None:
    pass


app.command(short_help="Watch a whole federation work, on generated data.")(simulate.demo)
app.command(short_help="Rehearse a study on this machine.")(simulate.simulate)
app.command(short_help="Predict each patient's effect from a fitted model.")(predict.predict)
site.app.command(short_help="Check offline that a file is ready for a study.")(site_check.check)
study.app.command(short_help="Print a study file to edit.")(study_draft.draft)
study.app.command(short_help="Count each site's eligible patients.")(study_feasibility.feasibility)
app.add_typer(coordinator.app, name="coordinator")
app.add_typer(identity.app, name="identity")
app.add_typer(site.app, name="site")
app.add_typer(study.app, name="study")
