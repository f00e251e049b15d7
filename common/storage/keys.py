"""Keys, certificates and invites, as both the authority and its members see them."""

import hmac
import time
from pathlib import Path
from typing import Literal, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID
from pydantic import BaseModel, Field, ValidationError

from causalrff.common.errors import InputError
from causalrff.common.storage.logs import moment
from causalrff.common.study.settings_file import Settings

DAY = 24 * 3600
WARNING_DAYS = 30
PEM = serialization.Encoding.PEM

Key = ec.EllipticCurvePrivateKey
Role = Literal["site", "analyst"]
ModelT = TypeVar("ModelT", bound=BaseModel)


class Membership(Settings):
    """Who a member is, and how it finds and recognises its coordinator."""

    format: Literal[1] = 1
    name: str
    role: Role
    host: str
    port: int = Field(ge=1, le=65535)
    authority: str  # its certificate, as PEM

    @property
    def address(self) -> str:
        """The coordinator's address, as gRPC takes it."""
        return join_address(self.host, self.port)


class Invite(Settings):
    """What the operator sends a new member, so that it can ask for one certificate."""

    format: Literal[1] = 1
    id: str = Field(pattern="^[0-9a-f]{16}$")
    secret: str
    membership: Membership


def join_address(host: str, port: int) -> str:
    """`host` and `port` as one address, with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def subject_of(name: str, role: str) -> x509.Name:
    """How a certificate names the holder with this `name` and `role`."""
    # X.509 allows 64 bytes. The allowlist goes by the certificate's hash, and has the whole name.
    short = name.encode()[:64].decode(errors="ignore")
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role),
            x509.NameAttribute(NameOID.COMMON_NAME, short),
        ]
    )


def new_key() -> Key:
    """A new private key."""
    # gRPC's TLS library accepts P-256, but neither Ed25519 nor P-521.
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: Key) -> bytes:
    """The private `key` as unencrypted PEM."""
    return key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def read_key(path: Path) -> Key:
    """The private key in the PEM file `path`."""
    try:
        key = serialization.load_pem_private_key(read_small(path), password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Key):
        raise InputError(f"{path} does not hold a private key made by CausalRFF.")
    return key


def read_certificate(path: Path) -> x509.Certificate:
    """The first certificate in the PEM file `path`."""
    try:
        return x509.load_pem_x509_certificate(read_small(path))
    except ValueError:
        raise InputError(
            f"{path} is not a certificate. Use the file that `causalrff coordinator enrol` wrote."
        ) from None


def read_small(path: Path) -> bytes:
    """The first 64 KiB of `path`, which is far more than any key, certificate or invite."""
    try:
        with path.open("rb") as file:
            return file.read(2**16)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def read_json(path: Path, kind: type[ModelT], what: str) -> ModelT:
    """The JSON file `path` as a `kind`. An error says that it is not `what`."""
    try:
        return kind.model_validate_json(read_small(path))
    except ValidationError as error:
        if any(e["loc"] == ("format",) and type(e["input"]) is int for e in error.errors()):
            raise InputError(f"{path} is from a newer version of CausalRFF. Upgrade.") from None
        raise InputError(f"{path} is not {what}, or it is damaged.") from None


def fingerprint(certificate: x509.Certificate) -> str:
    """The SHA-256 of `certificate`, in hexadecimal."""
    return certificate.fingerprint(hashes.SHA256()).hex()


def proof_of_invite(secret: str, key: ec.EllipticCurvePublicKey) -> str:
    """Proof that the holder of `key` knows an invite's `secret`.

    It is bound to that key, so a request seen in transit is of no use with another.
    """
    point = key.public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
    )
    return hmac.new(secret.encode(), point, "sha256").hexdigest()


def expiry(certificate: x509.Certificate) -> float:
    """When `certificate` expires, in seconds since the epoch."""
    return certificate.not_valid_after_utc.timestamp()


def expiry_warning(whose: str, expires: float, mend: str) -> str | None:
    """A warning if a certificate `expires` soon or has done so, and otherwise None.

    `whose` names its holder ("the coordinator's"), and `mend` says how to renew it.
    """
    left = expires - time.time()
    if left > WARNING_DAYS * DAY:
        return None
    return (
        f"{whose} certificate {'expires' if left > 0 else 'expired'} on {moment(expires)}: {mend}"
    )
