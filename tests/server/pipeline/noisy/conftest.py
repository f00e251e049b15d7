import numpy as np
import pytest

from causalrff.client.site import noise
from causalrff.common.privacy.exact import UNIT
from tests.server.service.conftest import network  # noqa: F401


@pytest.fixture
def seeded_noise(monkeypatch):
    """Noise of the real size from a seeded stream, so that a test of accuracy cannot be flaky."""
    random = np.random.default_rng(0)

    def mechanism(sd):
        return lambda sums: sums + random.normal(0, sd * UNIT, sums.shape)

    monkeypatch.setattr(noise, "mechanism", mechanism)
