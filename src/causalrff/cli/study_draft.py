"""`causalrff study draft`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from causalrff.cli.progress import show_progress
from causalrff.common.errors import InputError, writing
from causalrff.common.names import printable


def draft(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A sample of one site's export.")],
    treatment: Annotated[str, typer.Option(metavar="COL", help="The treatment's column.")],
    outcome: Annotated[str, typer.Option(metavar="COL", help="The outcome's column.")],
    time: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL",
            help="The time to the outcome or to censoring. For dates, give it twice: start, end.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file to write, instead of printing.")
    ] = None,
) -> None:
    """Print a commented study file to edit, leaving out likely identifiers."""
    from causalrff.common.data.draft import draft_study
    from causalrff.common.storage.durable import write_private

    if out and out.exists():
        raise InputError(f"{out} exists, and would be lost. Remove it, or choose another name.")
    # TOML is UTF-8, whatever the terminal that it is redirected from.
    with show_progress():
        text = draft_study(data, treatment, outcome, time or ()).encode()
    if out is None:
        sys.stdout.buffer.write(text)
        return
    with writing(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        write_private(out, text)  # its levels are copied from the data
    print(f"Wrote a draft to {printable(str(out))}. Check every line, and each CHECK first.")
