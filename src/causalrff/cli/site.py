"""`causalrff site`: the data steward's commands."""

import re
import shlex
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalrff.cli.data_source import (
    CodesOption,
    CodesQueryOption,
    DatabaseOption,
    QueryOption,
    chosen_code_source,
    chosen_source,
)
from causalrff.common.errors import InputError
from causalrff.common.names import counted, listed, printable, quoted

if TYPE_CHECKING:
    from causalrff.client.site.folder import SiteFolder
    from causalrff.common.study.plan import Study

app = typer.Typer(help="Take part in studies with one hospital's data.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]
Plan = Annotated[
    str, typer.Argument(metavar="STUDY", help="A study file, or the start of a plan's hash.")
]


def _open(path: Path) -> "SiteFolder":
    from causalrff.client.site.folder import SiteFolder

    return SiteFolder(path)


@app.command()
def init(
    folder: Folder,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The export. It is only ever read.")
    ] = None,
    database: DatabaseOption = None,
    query: QueryOption = None,
    codes: CodesOption = None,
    codes_query: CodesQueryOption = None,
) -> None:
    """Make a site's folder, with a policy and a mapping to edit."""
    from causalrff.client.site.folder import SiteFolder
    from causalrff.common.data.mapping import MAPPING_TEMPLATE

    source = chosen_source(data, database, query, "--data FILE")
    made = SiteFolder.create(
        folder, source, MAPPING_TEMPLATE, chosen_code_source(codes, database, codes_query)
    )
    print(f"Made a site in {folder}, for {made.source_name}.")
    print(f"Read {made.policy_file}: as it stands, each plan waits for your approval.")
    print(f"Put your own column names, codes and units in {made.mapping_file}.")
    print(f"Limit the daemon's memory and threads in {made.settings_file}.")


@app.command()
def run(
    folder: Folder,
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", help="An HTTP proxy; otherwise https_proxy's.")
    ] = None,
) -> None:
    """Run the daemon until it is stopped. It dials out, and opens no port."""
    from causalrff.cli.running import run_service
    from causalrff.client.site.daemon import Daemon
    from causalrff.report.folder import write_folder

    run_service(Daemon(_open(folder), write_folder, proxy).run())


@app.command()
def pending(folder: Folder) -> None:
    """Show the plans that await approval, and what each would send."""
    from causalrff.client.site.budget_text import cost_of
    from causalrff.client.site.plan_text import describe_plan
    from causalrff.client.site.steward import pending_offers
    from causalrff.common.storage.logs import moment

    site = _open(folder)
    offers = pending_offers(site)
    if not offers:
        print("No plan awaits approval. Plans arrive while `causalrff site run` is running.")
    for offer, outdated in offers:
        target = f"{shlex.quote(str(folder))} {offer.study.plan_hash[:12]}"
        print(f"From {quoted(offer.analyst)}, on {moment(offer.offered)}:\n")
        print(describe_plan(offer.study), end="\n\n")
        for line in cost_of(site, offer.study):
            print(line)
        if outdated:
            print("Your earlier approval is used up, or the data or mapping has changed since.")
        print(f"To approve:  causalrff site approve {target}")
        print(f"To decline:  causalrff site withdraw {target}\n")


@app.command()
def approve(folder: Folder, study: Plan) -> None:
    """Approve one plan, on the data and mapping as they are now."""
    from causalrff.cli.progress import show_progress
    from causalrff.client.site import steward
    from causalrff.client.site.budget_text import cost_of

    site = _open(folder)
    plan = _find_plan(site, study)
    with show_progress():
        cohort = steward.approve(site, plan)
    data = site.source_name + " and the table of codes" * bool(plan.codes)
    print(f"Approved {quoted(plan.name)} (plan {plan.plan_hash[:12]}) on {data}.")
    print(
        f"It uses {counted(len(cohort.outcome), 'row')}, and leaves out {sum(cohort.excluded):,}."
    )
    for line in cost_of(site, plan):
        print(line)
    offered = [offer.study for offer in site.consent.open_offers()]
    if plan.plan_hash not in {each.plan_hash for each in offered}:
        print("No run of it is open here. It starts when an analyst submits this very plan.")
        for other in _namesakes(plan, offered):
            _warn(
                f"the {quoted(plan.name)} that was submitted is another plan, {other}, which this "
                "does not approve. See `causalrff site pending`."
            )


@app.command()
def withdraw(folder: Folder, study: Plan) -> None:
    """Stop answering for a plan, or decline it. Any run that needs this site ends."""
    try:
        site = _open(folder)
        plan = _find_plan(site, study)
        site.consent.withdraw(plan)
    except OSError as error:
        _withdraw_by_note(folder, study, error)
        return
    site.discard_snapshots()
    print(f"Withdrew from {quoted(plan.name)} (plan {plan.plan_hash[:12]}).")
    print("Nothing more will leave for it. What has left already cannot be called back.")
    offered = [offer.study for offer in site.consent.open_offers()]
    for other in _namesakes(plan, [*offered, *site.consent.approved()]):
        _warn(
            f"plan {other} is also called {quoted(plan.name)}, and this does not stop it. To do "
            f"that: causalrff site withdraw {shlex.quote(str(folder))} {other}"
        )


def _withdraw_by_note(folder: Path, given: str, error: OSError) -> None:
    from causalrff.client.site.consent import note_withdrawal
    from causalrff.common.study.plan import read_study

    key = given.lower() if _is_hash(given) else read_study(Path(given)).plan_hash
    note_withdrawal(folder, key)
    print(f"Withdrew from any plan whose hash starts {key[:12]}. Nothing more will leave for it.")
    _warn(
        f"the database cannot be written ({printable(str(error))}), so the withdrawal is noted "
        "beside it. It counts now, and enters the audit log once there is room."
    )


@app.command()
def audit(
    folder: Folder,
    entries: Annotated[
        bool, typer.Option("--entries", help="Print every entry and number, as lines of JSON.")
    ] = False,
) -> None:
    """Verify the audit log, and summarise what has left."""
    from causalrff.cli.audit_text import entry_json, summarise

    site = _open(folder)
    with suppress(OSError):  # the log can be read on a full disk too
        site.consent.record_noted_withdrawals()
    if entries:
        for entry in site.audit.verified():
            print(entry_json(entry))
    else:
        print(summarise(site))


def _namesakes(plan: "Study", others: "Iterable[Study]") -> list[str]:
    """A steward's copy of a study file is easily an edit behind or ahead of the analyst's."""
    hashes = {other.plan_hash for other in others if other.name == plan.name}
    return sorted(each[:12] for each in hashes - {plan.plan_hash})


def _warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)


def _is_hash(given: str) -> bool:
    return bool(re.fullmatch("[0-9a-fA-F]{6,64}", given)) and not Path(given).is_file()


def _find_plan(site: "SiteFolder", given: str) -> "Study":
    from causalrff.common.study.plan import read_study

    if not _is_hash(given):
        return read_study(Path(given))
    match site.consent.plans(given.lower()):
        case [plan]:
            return plan
        case []:
            raise InputError(
                f"no plan that this site knows has a hash that starts {printable(given)}. "
                "See `causalrff site pending`, or give the study file."
            )
        case plans:
            raise InputError(f"{given} could be {listed(p.name for p in plans)}. Give more of it.")
