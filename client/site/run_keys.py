"""A site's own key for one run's masks, and its neighbours' keys, which it verifies."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from causalrff.client.site.filters import Refusal
from causalrff.client.site.folder import SiteFolder
from causalrff.client.transport.identity import Identity
from causalrff.common.errors import MalformedError
from causalrff.common.privacy.masks import Masks
from causalrff.common.records import expect
from causalrff.common.storage import keys
from causalrff.common.study.plan import Study
from causalrff.proto.run_keys import check_run_key, sign_run_key
from causalrff.proto.v1 import causalrff_pb2 as wire


class RunKeys(Sequence[bytes]):
    """Public keys by place among the plan's sites. Only those of neighbours are ever known.

    Args:
        folder: The site's folder, in which a neighbour's key is held to for the whole run.
        run: The run's id.
        study: Its plan.
        site: This site's name.
        fingerprint: That of its data. Other data gets other masks, so no two replies share one.
        absent: The plan's sites that take no part, and so have no place.
    """

    def __init__(
        self,
        folder: SiteFolder,
        run: str,
        study: Study,
        site: str,
        fingerprint: bytes,
        absent: tuple[str, ...] = (),
    ) -> None:
        self._folder = folder
        self._run = run
        self._sites = study.without(absent).sites
        self._plan = study.plan_hash
        self._site = site
        # A target site is in no total, so its key is only ever part of its fingerprint.
        self._place = -1 if site == study.target else self._sites.index(site)
        # Derived and not drawn, so that a restarted site sends the very same bytes.
        secret = folder.secret(b"run key " + run.encode() + fingerprint)
        private = X25519PrivateKey.from_private_bytes(secret)
        self._known = {self._place: private.public_key().public_bytes_raw()}
        self.masks = Masks(self._place, private, self)

    @cached_property
    def signed(self) -> wire.RunKey:
        """This site's public key, as the other sites can verify it."""
        file = Identity(self._folder.path, "site").file
        identity = keys.read_key(file), keys.read_certificate(file)
        own = self._known[self._place], self._run, self._plan, self._site
        return sign_run_key(*own, *identity)

    def accept(self, relayed: Mapping[int, wire.RunKey]) -> None:
        """Verify and hold to the keys that the coordinator has `relayed`, by place."""
        news = {at: key for at, key in relayed.items() if self._known.get(at) != key.public_key}
        if not news:
            return
        pem = Identity(self._folder.path, "site").membership.authority
        authority = x509.load_pem_x509_certificate(pem.encode())
        try:
            with self._folder.database.transaction():
                for place, key in news.items():
                    expect(place < len(self) and place != self._place, "a key is for no other site")
                    check_run_key(key, self._run, self._plan, self._sites[place], authority)
                    first = self._folder.run_state.commit(self._run, _name(place), key.public_key)
                    expect(first == key.public_key, "this run has had another key for that site")
        except MalformedError as fault:
            raise Refusal(wire.BAD_KEY, str(fault)) from None
        self._known |= {place: key.public_key for place, key in news.items()}

    def __len__(self) -> int:
        return len(self._sites)

    def __getitem__(self, place: Any) -> Any:
        if place not in self._known:
            if (held := self._folder.run_state.committed(self._run, _name(place))) is None:
                raise Refusal(wire.BAD_KEY, "a neighbour's key was not sent")
            self._known[place] = held
        return self._known[place]


def _name(place: int) -> str:
    return f"key of site {place}"
