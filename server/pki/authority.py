"""The certificate authority of one coordinator."""

import ipaddress
import secrets
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.x509.oid import ExtendedKeyUsageOID

from causalrff.common.storage.keys import Key, Role, new_key, subject_of

AUTHORITY_DAYS = 20 * 365
CERTIFICATE_DAYS = 365


class Authority:
    """A private `key` and its self-signed `certificate`, which every member trusts."""

    def __init__(self, key: Key, certificate: x509.Certificate) -> None:
        self.key = key
        self.certificate = certificate

    @classmethod
    def create(cls) -> "Authority":
        """A new authority, with a new key."""
        key = new_key()
        name = subject_of(f"CausalRFF {secrets.token_hex(4)}", "authority")
        draft = _draft(name, key.public_key(), AUTHORITY_DAYS, signs_others=True).issuer_name(name)
        return cls(key, draft.sign(key, hashes.SHA256()))

    def certify_coordinator(
        self, host: str, key: EllipticCurvePublicKey, days: float = CERTIFICATE_DAYS
    ) -> x509.Certificate:
        """A certificate, good for `days`, with which the holder of `key` can serve at `host`."""
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        draft = _draft(subject_of(host, "coordinator"), key, days, signs_others=False)
        draft = draft.add_extension(x509.SubjectAlternativeName([name]), critical=False)
        return self._sign(draft, ExtendedKeyUsageOID.SERVER_AUTH)

    def certify_member(
        self, name: str, role: Role, key: EllipticCurvePublicKey, days: float = CERTIFICATE_DAYS
    ) -> x509.Certificate:
        """A certificate, good for `days`, for the member with this `name`, `role` and `key`.

        It is for dialling out only, so that no member can pass for the coordinator.
        """
        draft = _draft(subject_of(name, role), key, days, signs_others=False)
        return self._sign(draft, ExtendedKeyUsageOID.CLIENT_AUTH)

    def _sign(self, draft: x509.CertificateBuilder, use: x509.ObjectIdentifier) -> x509.Certificate:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return (
            draft.issuer_name(self.certificate.subject)
            .add_extension(issuer, critical=False)
            .add_extension(x509.ExtendedKeyUsage([use]), critical=False)
            .sign(self.key, hashes.SHA256())
        )


def _draft(
    subject: x509.Name, key: EllipticCurvePublicKey, days: float, *, signs_others: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_others,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # a member's clock may run behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(signs_others, 0 if signs_others else None), True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
