import pytest

from pytest_vlmcomp.models.served import ServedModel, endpoint
from pytest_vlmcomp.models.spec import ModelSpec
from tests.support.scripted_server import scripted_server


@pytest.fixture
def server():
    with scripted_server() as server:
        yield server


@pytest.fixture
def served(server, monkeypatch):
    """Makes a model behind `server`, with short waits between tries."""
    monkeypatch.setattr(endpoint, "FIRST_DELAY", 0.0001)

    def make(**settings):
        settings = {"base_url": server.url} | settings
        return ServedModel(ModelSpec("openai:vlm", "vlm", "openai", "vlm", **settings))

    return make
