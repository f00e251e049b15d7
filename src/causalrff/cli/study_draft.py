"""`causalrff study draft`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def draft(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A sample of one site's export.")],
    treatment: Annotated[str, typer.Option(metavar="COL", help="The treatment's column.")],
    outcome: Annotated[str, typer.Option(metavar="COL", help="The outcome's column.")],
) -> None:
    """Print a commented study file to edit, leaving out likely identifiers."""
    from causalrff.common.data.draft import draft_study

    # TOML is UTF-8, whatever the terminal that it is redirected from.
    sys.stdout.buffer.write(draft_study(data, treatment, outcome).encode())
