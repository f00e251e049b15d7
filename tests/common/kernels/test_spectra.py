import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import gamma, kv

from causalrff.common.kernels.spectra import KERNELS, fourier_features

POINTS = 0.5 * np.random.default_rng(0).standard_normal((40, 3))


def matern(order):
    s = np.sqrt(2 * order) * cdist(POINTS, POINTS) + 1e-12
    return 2 ** (1 - order) / gamma(order) * s**order * kv(order, s)


TEXTBOOK = {
    "gaussian": np.exp(-0.5 * cdist(POINTS, POINTS, "sqeuclidean")),
    "matern32": matern(1.5),
    "matern52": matern(2.5),
    "laplacian": np.exp(-cdist(POINTS, POINTS, "cityblock")),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_has_its_textbook_values(name):
    np.testing.assert_allclose(KERNELS[name].gram(POINTS)[0], TEXTBOOK[name], atol=1e-9)


@pytest.mark.parametrize("name", KERNELS)
def test_features_approach_their_kernel_as_the_root_of_their_number(name):
    def error(count):
        features = fourier_features(
            POINTS, KERNELS[name].frequencies(np.random.default_rng(1), 3, count)
        )
        return np.sqrt(np.mean((features @ features.T / count - TEXTBOOK[name]) ** 2))

    counts = np.array([16, 1024, 65536])
    errors = np.array([error(count) for count in counts])
    assert np.all(errors < 1.2 / np.sqrt(counts))
    assert np.all(np.diff(errors) < 0)
