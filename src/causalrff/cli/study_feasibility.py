"""`causalrff study feasibility`."""

from pathlib import Path
from typing import Annotated

import typer

from causalrff.cli.progress import show_progress
from causalrff.cli.source_options import (
    DataOption,
    MappingOption,
    PolicyOption,
    SiteColumnOption,
    SiteOption,
    chosen_sources,
)
from causalrff.cli.study import follow, open_analyst, tell
from causalrff.common.errors import InputError
from causalrff.common.names import printable


def feasibility(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")],
    identity: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The analyst's folder, to ask real sites.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder to save in.")] = None,
    site: SiteOption = None,
    data: DataOption = None,
    site_column: SiteColumnOption = None,
    mapping: MappingOption = None,
    policy: PolicyOption = None,
) -> None:
    """Count each site's eligible patients, by arm and criterion. Or rehearse that on files."""
    from causalrff.cli.feasibility_text import show_feasibility
    from causalrff.common.study.plan import read_with_order
    from causalrff.steps import run_feasibility

    if bool(identity) == any([site, data, site_column, mapping, policy]):
        raise InputError(
            "give either --identity to ask the sites, or local files to rehearse on: "
            "--site NAME=FILE for each, or --data and --site-column."
        )
    if identity is None:
        sources = chosen_sources(site, data, site_column, mapping)
        with show_progress():
            counts = run_feasibility(study, sources, policy).counts
        show_feasibility(counts, out)
        return
    (plan, order), analyst = read_with_order(study), open_analyst(identity)
    try:
        run = analyst.submit(plan, order).id
    except InputError as error:
        raise InputError(f"{study}: {error}") from None
    tell(
        f"Each site answers once it has approved plan {plan.plan_hash[:12]}. If you stop this "
        f"command, `causalrff study results {printable(run)}` has the counts later."
    )
    follow(analyst, run)
    show_feasibility(analyst.feasibility(run), out)
