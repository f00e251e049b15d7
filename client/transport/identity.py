"""A site's or analyst's key and certificate. The key is made here, and stays here."""

from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.x509.oid import NameOID

from causalrff.common.errors import InputError, writing
from causalrff.common.names import quoted
from causalrff.common.storage import keys
from causalrff.common.storage.durable import write_private


class Identity:
    """The identity in `folder`, which must have this `role`."""

    def __init__(self, folder: Path, role: keys.Role) -> None:
        self.file = folder / "identity.pem"  # the key, then the certificate
        if not (self.file.exists() and (folder / "identity.json").exists()):
            raise InputError(
                f"{folder} holds no identity. Run `causalrff identity request` with your invite, "
                "and then `causalrff identity install` with the certificate that comes back."
            )
        self.membership = _read_membership(folder / "identity.json")
        self.name = self.membership.name
        if self.membership.role != role:
            raise InputError(
                f"{folder} holds the identity of {quoted(self.name)}, whose role is "
                f"{self.membership.role}. This command needs the role {role}."
            )
        keys.read_key(self.file)
        self.certificate = keys.read_certificate(self.file)
        self.expires = keys.expiry(self.certificate)

    @property
    def expiry_warning(self) -> str | None:
        """A warning if the certificate expires soon or has done so, and otherwise None."""
        mend = "ask the operator for a new invite, and renew it with `causalrff identity request`"
        return keys.expiry_warning(f"{quoted(self.name)}'s", self.expires, mend)


def make_request(folder: Path, invite: keys.Invite) -> Path:
    """Make a key in `folder`, and give the path of a request that answers the `invite` with it.

    A present identity works on until the new one is installed.
    """
    membership = invite.membership
    if (folder / "identity.json").exists():
        present = _read_membership(folder / "identity.json")
        if (present.name, present.role) != (membership.name, membership.role):
            raise InputError(
                f"{folder} belongs to {quoted(present.name)}, and the invite is for "
                f"{quoted(membership.name)} as {membership.role}. Give each its own folder."
            )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Asking twice keeps the key, or the certificate for the first request would be of no use.
    key_file = folder / "request.key"
    key = keys.read_key(key_file) if key_file.exists() else keys.new_key()
    proof = keys.proof_of_invite(invite.secret, key.public_key())
    subject = [
        x509.NameAttribute(NameOID.USER_ID, invite.id),
        x509.NameAttribute(NameOID.SERIAL_NUMBER, proof),
    ]
    request = x509.CertificateSigningRequestBuilder(x509.Name(subject)).sign(key, hashes.SHA256())
    write_private(key_file, keys.key_pem(key))
    write_private(folder / "request.json", membership.model_dump_json(indent=2).encode())
    with writing(folder / "request.csr"):
        (folder / "request.csr").write_bytes(request.public_bytes(keys.PEM))
    return folder / "request.csr"


def install(folder: Path, certificate: x509.Certificate) -> keys.Membership:
    """Make the `certificate` that answers the request in `folder` its identity."""
    if not (folder / "request.json").exists():
        present = folder / "identity.pem"
        if present.exists() and keys.read_certificate(present) == certificate:
            return _read_membership(folder / "identity.json")
        raise InputError(f"{folder} awaits no certificate. Run `causalrff identity request` first.")
    membership = _read_membership(folder / "request.json")
    key = keys.read_key(folder / "request.key")
    if certificate.public_key() != key.public_key():
        raise InputError(
            f"the certificate is for another key than the one in {folder}. Have the operator "
            f"enrol {folder / 'request.csr'}."
        )
    try:
        authority = x509.load_pem_x509_certificate(membership.authority.encode())
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        raise InputError(
            "the certificate is not from the authority that sent the invite."
        ) from None
    write_private(folder / "identity.pem", keys.key_pem(key) + certificate.public_bytes(keys.PEM))
    (folder / "request.json").replace(folder / "identity.json")
    for spent in ("request.key", "request.csr"):
        (folder / spent).unlink(missing_ok=True)
    return membership


def _read_membership(path: Path) -> keys.Membership:
    return keys.read_json(path, keys.Membership, "an identity's settings")
