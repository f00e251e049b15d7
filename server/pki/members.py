"""Invites, and the allowlist of certificates."""

import hmac
import secrets
import time
from dataclasses import dataclass

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from causalrff.common.errors import InputError
from causalrff.common.names import did_you_mean, fold, quoted, tidy
from causalrff.common.storage import keys
from causalrff.common.storage.durable import Database
from causalrff.common.study.limits import MAX_NAME_LENGTH
from causalrff.server.pki.authority import CERTIFICATE_DAYS, Authority

INVITE_DAYS = 14

SCHEMA = """
CREATE TABLE IF NOT EXISTS invites (
    id TEXT PRIMARY KEY, name TEXT, role TEXT, secret TEXT, expires REAL, spent INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS certificates (
    fingerprint TEXT PRIMARY KEY, name TEXT, role TEXT, expires REAL, revoked INTEGER DEFAULT 0);
"""


@dataclass(frozen=True)
class Member:
    """The holder of one certificate."""

    fingerprint: str
    name: str
    role: keys.Role
    expires: float
    revoked: bool

    @property
    def fault(self) -> str | None:
        """Why the certificate no longer admits its holder, or None if it does."""
        if self.revoked:
            return "revoked"
        return "expired" if self.expires < time.time() else None


class Members:
    """The invites and certificates in a coordinator's `database`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def invite(self, name: str, role: keys.Role) -> tuple[str, str]:
        """The id and secret of a new invite for `name` in `role`. A second one renews a member."""
        if not (0 < len(name) <= MAX_NAME_LENGTH and name == tidy(name)):
            raise InputError(
                f"{quoted(name)} cannot be a name: use 1 to {MAX_NAME_LENGTH} characters, "
                "without stray spaces."
            )
        id_, secret = secrets.token_hex(8), secrets.token_hex(32)
        with self._database.transaction():
            for other, its_role in self.expected().items():
                if fold(other) == fold(name) and (other, its_role) != (name, role):
                    raise InputError(
                        f"{quoted(other)} is already the name of a member with the role "
                        f"{its_role}. Choose another name, or revoke that one first."
                    )
            expires = time.time() + INVITE_DAYS * keys.DAY
            self._database.rows(
                "INSERT INTO invites VALUES (?, ?, ?, ?, ?, 0)", id_, name, role, secret, expires
            )
        return id_, secret

    def enrol(
        self, request: bytes, authority: Authority, days: float = CERTIFICATE_DAYS
    ) -> tuple[Member, x509.Certificate]:
        """Spend the invite that `request` matches, and have `authority` certify it for `days`.

        Only the key is taken from the request. The name and the role come from the invite.
        """
        id_, proof, key = _read_request(request)
        with self._database.transaction():
            invite = self._database.row("SELECT * FROM invites WHERE id = ?", id_)
            due = keys.proof_of_invite(invite["secret"], key) if invite else ""
            if not invite or not hmac.compare_digest(proof.encode(), due.encode()):
                raise InputError("the request matches no invite of this coordinator.")
            if invite["spent"] or invite["expires"] < time.time():
                fate = "was already used or revoked" if invite["spent"] else "has expired"
                raise InputError(
                    f"the invite for {quoted(invite['name'])} {fate}. Make another with "
                    "`causalrff coordinator invite`, and ask for a new request."
                )
            name, role = invite["name"], invite["role"]
            certificate = authority.certify_member(name, role, key, days)
            row = keys.fingerprint(certificate), name, role, keys.expiry(certificate)
            self._database.rows("UPDATE invites SET spent = 1 WHERE id = ?", id_)
            self._database.rows("INSERT INTO certificates VALUES (?, ?, ?, ?, 0)", *row)
        return Member(*row, revoked=False), certificate

    def revoke(self, name: str) -> None:
        """Void every certificate and invite of the member called `name`."""
        known = [row["name"] for row in self._database.rows("SELECT name FROM invites")]
        if name not in known:
            raise InputError(f"no member is called {quoted(name)}.{did_you_mean(name, known)}")
        with self._database.transaction():
            self._database.rows("UPDATE certificates SET revoked = 1 WHERE name = ?", name)
            self._database.rows("UPDATE invites SET spent = 1 WHERE name = ?", name)

    def holder(self, fingerprint: str) -> Member | None:
        """The member whose certificate has this `fingerprint`, or None if it is unknown."""
        row = self._database.row("SELECT * FROM certificates WHERE fingerprint = ?", fingerprint)
        return Member(*row) if row else None

    def barred(self) -> dict[str, Member]:
        """The certificates that no longer admit anyone, by fingerprint."""
        query = "SELECT * FROM certificates WHERE revoked OR expires < ?"
        return {row[0]: Member(*row) for row in self._database.rows(query, time.time())}

    def current(self) -> dict[str, Member]:
        """Each name's latest certificate."""
        rows = self._database.rows("SELECT * FROM certificates ORDER BY name, rowid")
        return {row["name"]: Member(*row) for row in rows}

    def expected(self) -> dict[str, keys.Role]:
        """The role of everyone who is enrolled and not revoked, or who holds a live invite."""
        rows = self._database.rows(
            "SELECT name, role FROM certificates WHERE NOT revoked "
            "UNION SELECT name, role FROM invites WHERE NOT spent AND expires > ?",
            time.time(),
        )
        return dict(map(tuple, rows))


def _read_request(pem: bytes) -> tuple[str, str, ec.EllipticCurvePublicKey]:
    """The invite's id, the proof of its secret, and the key to certify."""
    try:
        request = x509.load_pem_x509_csr(pem)
        (id_,) = request.subject.get_attributes_for_oid(NameOID.USER_ID)
        (proof,) = request.subject.get_attributes_for_oid(NameOID.SERIAL_NUMBER)
        key = request.public_key()
        usable = isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"
        if usable and request.is_signature_valid:
            assert isinstance(key, ec.EllipticCurvePublicKey)
            return str(id_.value), str(proof.value), key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        pass
    raise InputError("this is not a request.csr as `causalrff identity request` writes it.")
