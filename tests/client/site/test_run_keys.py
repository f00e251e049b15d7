"""A site masks only with keys that the plan's own sites have signed for this very run."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from causalrff.client.site.filters import Refusal
from causalrff.client.site.folder import SiteFolder
from causalrff.client.site.run_keys import RunKeys
from causalrff.common.storage import keys
from causalrff.proto.run_keys import sign_run_key
from causalrff.proto.v1 import causalrff_pb2 as wire
from causalrff.server.pki.authority import Authority
from tests.server.service import tiny
from tests.server.service.harness import MockSite, channel

RUN = "0" * 12
ZEROS = np.zeros((1, 8), np.uint64)


def keys_of(network, site, run=RUN, fingerprint=b"data"):
    """As a daemon that has just started has them."""
    return RunKeys(SiteFolder(network.root / site), run, network.study, site, fingerprint)


def masks_of(own):
    return own.masks.hide(ZEROS, b"label", (0, 1))


def signed_by(network, member="b", **changes):
    """A new key, as site b would sign it but for the `changes`."""
    file = network.root / member / "identity.pem"
    facts = {
        "public_key": X25519PrivateKey.generate().public_key().public_bytes_raw(),
        "run": RUN,
        "plan": network.study.plan_hash,
        "site": "b",
        "key": keys.read_key(file),
        "certificate": keys.read_certificate(file),
    }
    return sign_run_key(**facts | changes)


def certified_by(authority, role):
    key = keys.new_key()
    return {"key": key, "certificate": authority.certify_member("b", role, key.public_key())}


def test_masks_cancel_and_are_the_same_after_a_restart_and_a_renewal(network):
    a, b = keys_of(network, "a"), keys_of(network, "b")
    a.accept({1: b.signed})
    b.accept({0: a.signed})
    assert masks_of(a).all() and not (masks_of(a) + masks_of(b)).any()

    network.enrol("b", "site")
    restarted, renewed = keys_of(network, "a"), keys_of(network, "b").signed
    np.testing.assert_array_equal(masks_of(restarted), masks_of(a))
    assert renewed.certificate != b.signed.certificate
    keys_of(network, "a").accept({1: renewed})


def test_another_run_or_other_data_has_another_key(network):
    variants = {}, {"run": "1" * 12}, {"fingerprint": b"other"}
    assert len({keys_of(network, "a", **each).signed.public_key for each in variants}) == 3


def test_a_key_that_the_site_did_not_sign_for_this_run_is_refused(network):
    network.add_site("c")
    swapped = signed_by(network)
    swapped.public_key = signed_by(network).public_key
    false = {
        "not signed for this run": [
            swapped,
            signed_by(network, run="1" * 12),
            signed_by(network, plan="0" * 64),
            signed_by(network, site="a"),
            signed_by(network, key=keys.new_key()),
        ],
        "another member's": [
            signed_by(network, "c"),
            signed_by(network, **certified_by(network.folder.authority(), "analyst")),
        ],
        "not from this federation": [
            signed_by(network, **certified_by(Authority.create(), "site")),
            wire.RunKey(public_key=bytes(32), certificate=b"noise"),
        ],
        "wrong length": [signed_by(network, public_key=b"short")],
    }
    for words, relayed in false.items():
        for key in relayed:
            with pytest.raises(Refusal, match=words) as refused:
                keys_of(network, "a").accept({1: key})
            assert refused.value.code == wire.BAD_KEY
    with pytest.raises(Refusal, match="was not sent"):
        masks_of(keys_of(network, "a"))


def test_a_site_holds_to_one_key_for_each_neighbour_across_restarts(network):
    keys_of(network, "a").accept({1: signed_by(network)})
    with pytest.raises(Refusal, match="has had another key"):
        keys_of(network, "a").accept({1: signed_by(network)})


def test_a_site_with_a_false_key_is_blamed_and_not_its_neighbour(network):
    run = network.submit()
    with channel(network.root / "b", "site") as line:
        site = MockSite(*line, "b")
        site.receive("offer")
        site.send(run=run, standing=wire.Standing(code=wire.READY, key=signed_by(network)))
        assert "site 'b': its key for the masks is unusable" in network.outcome(run).problem


def test_a_certificate_that_is_renewed_and_lapses_within_a_run_does_not_end_it(network, hold):
    run = network.begin()
    hold.wait()
    old = network.coordinator.links["b"].member
    network.enrol("b", "site")
    expire = "UPDATE certificates SET expires = 0 WHERE fingerprint = ?"
    network.folder.database.rows(expire, old.fingerprint)
    tiny.until(lambda: (link := network.coordinator.links.get("b")) and link.member != old)
    network.stop("a")
    hold.release()
    network.start("a")
    network.assert_finishes(run)
