import pytest

import causalrff
from tests.common.data.clinic import TUTORIAL
from tests.common.data.postgres import postgres_server


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """A model of the tutorial's study, fitted on its north site, which lacks no age or sex."""
    path = tmp_path_factory.mktemp("fitted") / "model.npz"
    result = causalrff.simulate(TUTORIAL / "study.toml", {"north": TUTORIAL / "north.csv"})
    path.write_bytes(result.model.to_bytes())
    return path


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as uri:
        yield uri
