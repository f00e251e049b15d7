"""A site's key for one run's masks, signed so that the coordinator cannot swap it in passing."""

import json

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from causalrff.common.errors import MalformedError
from causalrff.common.records import expect
from causalrff.common.storage.keys import Key, subject_of
from causalrff.proto.v1 import causalrff_pb2 as wire

_PUBLIC_KEY_BYTES = 32  # X25519


def sign_run_key(
    public_key: bytes, run: str, plan: str, site: str, key: Key, certificate: x509.Certificate
) -> wire.RunKey:
    """The `public_key` of a `site` for a `run` of the `plan` with this hash.

    It is signed with the `key` of the site's identity, whose `certificate` goes with it.
    """
    signature = key.sign(_statement(public_key, run, plan, site), ec.ECDSA(SHA256()))
    return wire.RunKey(
        public_key=public_key,
        signature=signature,
        certificate=certificate.public_bytes(Encoding.DER),
    )


def check_run_key(
    signed: wire.RunKey, run: str, plan: str, site: str, authority: x509.Certificate
) -> None:
    """Raise `MalformedError` unless `site` has `signed` this key for this `run` and `plan`.

    Its certificate must come from `authority`. Expiry is not judged: the coordinator admits only
    current certificates, and one that is renewed and lapses within a run must not end it.
    """
    expect(len(signed.public_key) == _PUBLIC_KEY_BYTES, "the key has the wrong length")
    try:
        certificate = x509.load_der_x509_certificate(signed.certificate)
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        raise MalformedError("the key's certificate is not from this federation") from None
    signer = certificate.public_key()
    if certificate.subject != subject_of(site, "site") or not isinstance(
        signer, ec.EllipticCurvePublicKey
    ):
        raise MalformedError("the key's certificate is another member's")
    try:
        statement = _statement(signed.public_key, run, plan, site)
        signer.verify(signed.signature, statement, ec.ECDSA(SHA256()))
    except InvalidSignature:
        raise MalformedError("the key is not signed for this run") from None


def _statement(public_key: bytes, run: str, plan: str, site: str) -> bytes:
    return json.dumps(["causalrff run key", run, plan, site, public_key.hex()]).encode()
