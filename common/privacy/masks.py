"""Pairwise masks (Bonawitz and others, 2017), which hide each site's term and cancel in a total."""

import hashlib
from collections.abc import Sequence
from copy import copy
from functools import lru_cache

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

from causalrff.common.privacy.fixed_point import add_to, take_from
from causalrff.common.records import Array

Members = tuple[int, ...]
"""The sites in one total, as their places in the plan's sorted list of sites, in order."""

_BLOCK_BYTES = 16  # AES's


@lru_cache
def all_of(sites: int) -> Members:
    """Every one of so many `sites`. Each of them needs it in each round, so they share it."""
    return tuple(range(sites))


class Masks:
    """One site's masks for one run.

    Args:
        place: The site's place among the plan's sites.
        key: Its private key for this run.
        public_keys: Every site's public key for this run, by place. Only neighbours' are used.
    """

    def __init__(self, place: int, key: X25519PrivateKey, public_keys: Sequence[bytes]) -> None:
        self._place = place
        self._key = key
        self._public_keys = public_keys
        self._secrets: dict[int, bytes] = {}
        self._premise = b""

    def given(self, premise: bytes) -> "Masks":
        """Masks that cancel only between sites that also share this `premise`."""
        masks = copy(self)
        masks._premise = hashlib.sha256(premise).digest()
        return masks

    def hide(self, encoded: Array, label: bytes, members: Members) -> Array:
        """`encoded` words plus masks that cancel only if all `members` use the same `label`."""
        masked, streams = encoded.copy(), _Streams(encoded.size)
        info = hashlib.sha256(self._premise + label + _as_bytes(members)).digest()
        for other in neighbours(self._place, members):
            key = HKDFExpand(SHA256(), 32, info).derive(self._secret(other))
            mask = streams.of(key).reshape(encoded.shape)
            (add_to if self._place < other else take_from)(masked, mask)
        return masked

    def _secret(self, other: int) -> bytes:
        if other not in self._secrets:
            shared = self._key.exchange(X25519PublicKey.from_public_bytes(self._public_keys[other]))
            pair = b"".join(self._public_keys[at] for at in sorted((self._place, other)))
            self._secrets[other] = HKDF(SHA256(), 32, None, b"causalrff masks" + pair).derive(
                shared
            )
        return self._secrets[other]


def neighbours(place: int, members: Members) -> list[int]:
    """Whom the site at `place` masks with: the nearest ⌈log₂ m⌉ each way round the m `members`."""
    at, size = members.index(place), len(members)
    distance = (size - 1).bit_length()
    return sorted(
        {members[(at + step) % size] for step in range(-distance, distance + 1)} - {place}
    )


def receipts(total: Array, masked: Sequence[Array]) -> Array:
    """A number for each of the `masked` terms of a `total`, all flat and of one word each.

    Each is the same random linear function of its term, so the receipts add up to that function of
    the total. If every site finds its own receipt right, and that sum is right, then the total that
    the coordinator quotes is the true one. The function is drawn from the total's hash, so that no
    false total can be made to fit.
    """
    weights = _Streams(total.size).of(hashlib.sha256(total.tobytes()).digest())
    return np.array([weights @ term.view(np.uint64) for term in masked], np.uint64).view(np.int64)


@lru_cache
def _as_bytes(members: Members) -> bytes:
    return np.array(members, "<i8").tobytes()


class _Streams:
    """Streams of so many `words`, in one buffer: fresh memory would cost more than the cipher."""

    def __init__(self, words: int) -> None:
        self._zeros = bytes(8 * words)
        self._buffer = bytearray(8 * words + _BLOCK_BYTES)  # the library asks for the spare room
        self._words = np.frombuffer(self._buffer, "<u8")[:words]

    def of(self, key: bytes) -> Array:
        """The stream of a `key`, which lasts until the next is asked for."""
        # A key serves one message, so the counter may always start at zero.
        cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(_BLOCK_BYTES))).encryptor()
        cipher.update_into(self._zeros, self._buffer)
        return self._words
