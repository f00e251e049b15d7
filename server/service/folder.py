"""A coordinator's folder: its address, its keys and its database."""

import ipaddress
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from causalrff import __version__
from causalrff.common.errors import InputError
from causalrff.common.names import quoted
from causalrff.common.storage import keys
from causalrff.common.storage.durable import Database, write_private
from causalrff.common.study.settings_file import Settings, read_settings
from causalrff.server.pki import members
from causalrff.server.pki.authority import CERTIFICATE_DAYS, Authority
from causalrff.server.service import run_store


class CoordinatorSettings(Settings):
    """What coordinator.toml holds."""

    format: Literal[1] = 1
    host: str
    port: int = Field(ge=1, le=65535)


class CoordinatorFolder:
    """The coordinator's folder at `path`, with its database open."""

    def __init__(self, path: Path) -> None:
        if not (path / "coordinator.toml").exists():
            raise InputError(
                f"{path} is not a coordinator's folder. Make one with `causalrff coordinator init`."
            )
        self.path = path
        self.settings = read_settings(path / "coordinator.toml", CoordinatorSettings)
        self.authority_file = path / "authority.pem"
        self.identity_file = path / "coordinator.pem"
        self.status_file = path / "status.json"
        self.lock_file = path / "serve.lock"
        self.journals = path / "journals"
        self.database = Database(
            path / "coordinator.db", members.SCHEMA + run_store.SCHEMA, run_store.MIGRATION
        )
        self.members = members.Members(self.database)
        self.runs = run_store.RunStore(self.database)

    @classmethod
    def create(cls, path: Path, host: str, port: int) -> Self:
        """Make a coordinator at `path`, with a new authority, that members dial at `host` and
        `port`.
        """
        if (path / "coordinator.toml").exists():
            raise InputError(
                f"{path} already holds a coordinator, and a new authority would lock out its "
                "members. Choose another folder, or run `causalrff coordinator renew`."
            )
        _check_host(host)
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        authority = Authority.create()
        write_private(path / "authority.key", keys.key_pem(authority.key))
        write_private(path / "authority.pem", authority.certificate.public_bytes(keys.PEM))
        _certify(path, authority, host, CERTIFICATE_DAYS)
        settings = (
            "# Where members reach this coordinator. Invites carry both, and the certificate\n"
            "# carries the host: after changing it, run `causalrff coordinator renew`.\n"
            f'format = 1\nhost = "{host}"\nport = {port}\n'
        )
        write_private(path / "coordinator.toml", settings.encode())
        return cls(path)

    def renew(self, days: float = CERTIFICATE_DAYS) -> None:
        """Give the coordinator a new key, and a certificate that is good for `days`."""
        _check_host(self.settings.host)
        _certify(self.path, self.authority(), self.settings.host, days)

    def journal_file(self, run: str) -> Path:
        """The journal of a `run`. Another release may mean something else by the same arrays."""
        return self.journals / f"{run}.{__version__}.db"

    def authority(self) -> Authority:
        """The certificate authority, with its private key."""
        key = keys.read_key(self.path / "authority.key")
        return Authority(key, keys.read_certificate(self.authority_file))

    def invite(self, name: str, role: keys.Role) -> keys.Invite:
        """A new invite for the member with this `name` and `role`."""
        id_, secret = self.members.invite(name, role)
        membership = keys.Membership(
            name=name,
            role=role,
            host=self.settings.host,
            port=self.settings.port,
            authority=self.authority_file.read_text(),
        )
        return keys.Invite(id=id_, secret=secret, membership=membership)

    def expiry_warnings(self) -> list[str]:
        """A warning for each certificate that expires soon or has done so."""
        own = keys.expiry(keys.read_certificate(self.identity_file))
        authority = keys.expiry(keys.read_certificate(self.authority_file))
        warnings = [
            keys.expiry_warning("the coordinator's", own, "run `causalrff coordinator renew`"),
            keys.expiry_warning("the authority's", authority, "set up a new coordinator folder"),
            *(
                keys.expiry_warning(f"{quoted(name)}'s", member.expires, "invite it again")
                for name, member in self.members.current().items()
                if not member.revoked
            ),
        ]
        return list(filter(None, warnings))


def _certify(path: Path, authority: Authority, host: str, days: float) -> None:
    key = keys.new_key()
    certificate = authority.certify_coordinator(host, key.public_key(), days)
    # One file, so that no crash can part a key from its certificate.
    write_private(path / "coordinator.pem", keys.key_pem(key) + certificate.public_bytes(keys.PEM))


def _check_host(host: str) -> None:
    try:
        if ipaddress.ip_address(host).is_unspecified:
            raise InputError(
                f"nobody can dial {host}. Give the name or address that members will use; where "
                "to listen is set by `causalrff coordinator serve --listen`."
            )
    except ValueError:
        if len(host) > 253 or not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host, re.ASCII):
            raise InputError(
                f"{quoted(host)} is not a host name or an IP address. Give the name that members "
                "will dial, such as coordinator.example.org, without a scheme or a port."
            ) from None
