"""`causalrff coordinator`: the operator's commands."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from causalrff.common.errors import InputError, RunError
from causalrff.common.names import quoted

if TYPE_CHECKING:
    from causalrff.server.service.folder import CoordinatorFolder

app = typer.Typer(help="Set up and run the coordinator.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The coordinator's folder.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="The site's or analyst's name.")]


class RoleChoice(StrEnum):
    site = "site"
    analyst = "analyst"


def _open(path: Path) -> "CoordinatorFolder":
    from causalrff.server.service.folder import CoordinatorFolder

    return CoordinatorFolder(path)


@app.command()
def init(
    folder: Folder,
    host: Annotated[str, typer.Option(metavar="NAME", help="The name that members will dial.")],
    port: Annotated[int, typer.Option(metavar="N", min=1, max=65535, help="Its port.")] = 7443,
) -> None:
    """Make a coordinator's folder, with its own certificate authority."""
    from causalrff.common.storage.keys import join_address
    from causalrff.server.service.folder import CoordinatorFolder

    CoordinatorFolder.create(folder, host, port)
    print(f"Made a coordinator for {join_address(host, port)} in {folder}.")
    print("Next: `causalrff coordinator invite` each member, and `causalrff coordinator serve`.")


@app.command()
def serve(
    folder: Folder,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="HOST:PORT to listen on. Unless told, the folder's port on every interface, or "
            "on loopback alone if that is where its host is.",
        ),
    ] = None,
    metrics: Annotated[
        str, typer.Option(metavar="ADDRESS", help="HOST:PORT for Prometheus, in plain HTTP.")
    ] = "127.0.0.1:9464",
) -> None:
    """Run the service until it is stopped. Open studies resume when it starts again."""
    import asyncio

    from causalrff.cli.running import run_service
    from causalrff.proto.channels import is_loopback
    from causalrff.server.service.serving import exposing, serving

    opened = _open(folder)
    host, port = opened.settings.host, opened.settings.port
    address = (host if is_loopback(host) else "::", port)
    if listen:
        address = _host_and_port("--listen", listen, port)
    metrics_address = _host_and_port("--metrics", metrics, 9464)

    async def service() -> None:
        async with serving(opened, *address) as live:
            with exposing(live.coordinator.metrics, *metrics_address):
                await asyncio.Event().wait()

    run_service(service())


def _host_and_port(option: str, address: str, usual_port: int) -> tuple[str, int]:
    from contextlib import suppress
    from urllib.parse import urlsplit

    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.netloc == address and not address.isdigit():
            return parts.hostname, usual_port if parts.port is None else parts.port
    raise InputError(f"{option} takes HOST:PORT, such as 0.0.0.0:7443, not {quoted(address)}.")


@app.command(short_help="Show who is connected or awaited, and each expiry.")
def status(folder: Folder) -> None:
    """Show who is connected, who is awaited, and when certificates expire."""
    from causalrff.cli.run_text import describe_run, table
    from causalrff.common.storage import keys
    from causalrff.common.storage.logs import moment
    from causalrff.server.service.snapshot import read_snapshot

    opened = _open(folder)
    live, members = read_snapshot(opened), opened.members.current()
    dialled = keys.join_address(opened.settings.host, opened.settings.port)
    print(f"Coordinator {dialled}: {f'serving on {live.address}' if live else 'not running'}")
    expires = keys.expiry(keys.read_certificate(opened.identity_file))
    print(f"Its certificate expires {moment(expires)}.\n")
    rows = {name: (name, role, "invited", "") for name, role in opened.members.expected().items()}
    for name, member in members.items():
        presence = "connected" if live and name in live.connected else "not connected"
        state = member.fault or (presence if member.role == "site" else "enrolled")
        if not (member.revoked and name in rows):
            rows[name] = name, member.role, state, moment(member.expires)
    header = "Member", "Role", "State", "Certificate expires"
    print(table(header, sorted(rows.values())) if rows else "No member is invited yet.")
    for run in live.statuses if live else [stored.status for stored in opened.runs.open_runs()]:
        print(f"\n{describe_run(run)}")
    for warning in opened.expiry_warnings():
        print(f"\nWarning: {warning}.")


@app.command()
def invite(
    folder: Folder,
    name: Name,
    role: Annotated[RoleChoice, typer.Option(help="What it may do.")],
    out: Annotated[Path, typer.Option(metavar="INVITE", help="The file to write.")],
) -> None:
    """Write an invite that can be used once. Invite a member again to renew it."""
    from causalrff.server.pki.members import INVITE_DAYS

    opened = _open(folder)
    with opened.database.transaction():
        made = opened.invite(name, "site" if role is RoleChoice.site else "analyst")
        _write(folder, out, made.model_dump_json(indent=2).encode(), 0o600)
    print(f"Wrote {out}. Send it to {quoted(name)} privately; it lasts {INVITE_DAYS} days.")


@app.command(short_help="Answer a member's request with a certificate.")
def enrol(
    folder: Folder,
    request: Annotated[Path, typer.Argument(metavar="REQUEST", help="A member's request.csr.")],
    out: Annotated[Path, typer.Option(metavar="CERTIFICATE", help="The file to write.")],
) -> None:
    """Turn a request that matches an unused invite into a certificate."""
    from causalrff.common.storage import keys
    from causalrff.common.storage.logs import moment

    opened = _open(folder)
    pem, authority = keys.read_small(request), opened.authority()
    # One transaction, so that the invite is not spent if the certificate cannot be written.
    with opened.database.transaction():
        try:
            member, certificate = opened.members.enrol(pem, authority)
        except InputError as error:
            raise InputError(f"{request}: {error}") from None
        _write(folder, out, certificate.public_bytes(keys.PEM), 0o644)
    print(f"Enrolled {quoted(member.name)} as {member.role} until {moment(member.expires)}.")
    print(f"Send {out} back, for `causalrff identity install`.")


@app.command(short_help="Shut a member out, at once.")
def revoke(folder: Folder, name: Name) -> None:
    """Void a member's certificates and invites, and cut any stream that it has."""
    _open(folder).members.revoke(name)
    print(f"Revoked {quoted(name)}. It can return only by a new invite.")


@app.command(short_help="End any analyst's run for good.")
def cancel(
    folder: Folder,
    run: Annotated[str, typer.Argument(metavar="ID", help="As `coordinator status` shows it.")],
) -> None:
    """End a run for good, whoever submitted it. Its sites are told when they are connected."""
    from causalrff.cli.run_text import state_word
    from causalrff.proto.v1 import causalrff_pb2 as wire

    runs = _open(folder).runs
    if runs.analyst(run) is None:
        raise InputError(f"there is no run {quoted(run)}. See `causalrff coordinator status`.")
    status = runs.status(run)
    status.state, status.problem = wire.CANCELLED, "the coordinator's operator cancelled it"
    runs.end(status)
    if (state := state_word(runs.status(run))) != "cancelled":
        raise RunError(f"run {run} had already {state}.")
    print(f"Run {run} is cancelled.")


@app.command()
def renew(folder: Folder) -> None:
    """Give the coordinator a new key and certificate. A running service takes them up."""
    _open(folder).renew()
    print("Renewed the coordinator's certificate. Members need do nothing.")


def _write(folder: Path, path: Path, data: bytes, mode: int) -> None:
    own = (file for kind in ("authority", "coordinator") for file in folder.glob(f"{kind}.*"))
    if path.exists() and any(map(path.samefile, own)):
        raise InputError(f"--out {path} is one of the coordinator's own files. Choose another.")
    try:
        path.touch(mode)
        if path.is_file():  # one that was there before may be open to all
            path.chmod(mode)
        path.write_bytes(data)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
