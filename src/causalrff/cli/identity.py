"""`causalrff identity`: how a site or an analyst gets, and renews, its certificate."""

from pathlib import Path
from typing import Annotated

import typer

from causalrff.common.errors import InputError
from causalrff.common.names import printable, quoted

app = typer.Typer(help="Get or renew a site's or analyst's certificate.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's or analyst's folder.")]


@app.command(short_help="Make a key, and a request to send to the operator.")
def request(
    folder: Folder,
    invite: Annotated[Path, typer.Option("--invite", metavar="INVITE", help="From the operator.")],
) -> None:
    """Make a key that stays in DIR, and DIR/request.csr to send to the operator."""
    from causalrff.client.transport.identity import make_request
    from causalrff.common.storage.keys import Invite, read_json

    read = read_json(invite, Invite, "an invite from `causalrff coordinator invite`")
    made, member = make_request(folder, read), read.membership
    print(f"Made a key for {quoted(member.name)}, as {member.role} at {printable(member.address)}.")
    print(f"Send {made} to the operator. It holds no secret.")


@app.command()
def install(
    folder: Folder,
    certificate: Annotated[Path, typer.Argument(metavar="CERTIFICATE", help="From the operator.")],
) -> None:
    """Check the operator's answer to a request, and start to use it."""
    from causalrff.client.transport import identity
    from causalrff.common.storage import keys
    from causalrff.common.storage.logs import moment

    read = keys.read_certificate(certificate)
    try:
        member = identity.install(folder, read)
    except InputError as error:
        raise InputError(f"{certificate}: {error}") from None
    print(f"{folder} is now {quoted(member.name)}, until {moment(keys.expiry(read))}.")
