import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from causalrff.common.errors import MalformedError
from causalrff.common.privacy.fixed_point import STANDARD, WHOLE, WIDE, Encoding, add_to
from causalrff.common.privacy.masks import Masks, neighbours


def masked_total(values, encoding, labels):
    keys = [X25519PrivateKey.generate() for _ in values]
    public, members = [key.public_key().public_bytes_raw() for key in keys], (*range(len(keys)),)
    total = np.zeros((encoding.words, values.shape[1]), np.uint64)
    for place, (own, label) in enumerate(zip(values, labels, strict=True)):
        encoded = encoding.encode(own, len(members))
        add_to(total, Masks(place, keys[place], public).hide(encoded, label, members))
    return encoding.decode(total)


@pytest.mark.parametrize("sites", [1, 2, 3, 40])
@pytest.mark.parametrize(("encoding", "size"), [(WHOLE, 1), (STANDARD, 2**-9), (WIDE, 2.0**70)])
def test_masks_cancel_exactly(sites, encoding, size):
    values = np.random.default_rng(0).integers(-1000, 1000, (sites, 50)) * size
    np.testing.assert_array_equal(masked_total(values, encoding, [b"a"] * sites), values.sum(0))


def test_one_word_rounds_as_several_do():
    values = np.random.default_rng(0).normal(size=200) * np.logspace(-9, 10, 200)
    values = np.append(values, np.arange(-4, 5) * 2.0**-27)  # ties
    wider = Encoding(2, STANDARD.fraction_bits)
    one, two = STANDARD.encode(values, 2), wider.encode(values, 2)
    np.testing.assert_array_equal(one[0], two[0])
    np.testing.assert_array_equal(STANDARD.decode(one), wider.decode(two))


def test_the_masks_are_those_of_protocol_2():
    """A site that is upgraded within a run must still cancel its neighbours' masks."""
    keys = [X25519PrivateKey.from_private_bytes(bytes([at + 1]) * 32) for at in range(3)]
    masks = Masks(1, keys[1], [key.public_key().public_bytes_raw() for key in keys])
    words = masks.hide(WIDE.encode(np.array([-1.5]), 3), b"label", (0, 1, 2))
    assert words.ravel().tolist() == [
        2877953455059172521,
        11783291214479561297,
        1401299114460000214,
    ]


def test_sites_that_were_asked_different_things_give_noise():
    found = masked_total(np.ones((3, 50)), STANDARD, [b"a", b"a", b"b"])
    assert np.median(np.abs(found)) > 1e9


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e11])
def test_a_number_that_could_wrap_round_is_an_error(value):
    with pytest.raises(MalformedError, match="too large"):
        STANDARD.encode(np.array([1, value]), members=3)


def test_a_thousand_sites_have_twenty_neighbours_each_and_agree_on_them():
    members = tuple(range(0, 2000, 2))
    assert len(neighbours(4, members)) == 20
    assert all(4 in neighbours(other, members) for other in neighbours(4, members))
