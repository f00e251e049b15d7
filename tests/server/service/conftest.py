import logging

import pytest

from causalrff.client.site import stream
from causalrff.client.transport import dialling
from causalrff.server.service import run
from tests.server.service.harness import Hold, Network


@pytest.fixture
def network(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(stream, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(dialling, "LONGEST_PAUSE_SECONDS", 0.2)
    monkeypatch.setattr(run, "STORAGE_RETRY_SECONDS", 0.05)
    caplog.set_level(logging.INFO, "causalrff.service")
    made = Network(tmp_path)
    yield made
    made.close()


@pytest.fixture
def hold(network, monkeypatch):
    made = Hold(monkeypatch)
    yield made
    made.release()


@pytest.fixture
def logged(caplog):
    """Whether the services have logged these words, in any field."""
    return lambda words: any(words in str(vars(record)) for record in list(caplog.records))
