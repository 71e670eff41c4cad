import pytest
from openai import OpenAI

from pytest_vlmcomp.models.served.model import ServedModel
from pytest_vlmcomp.models.spec import ModelSpec
from tests.support.scripted_server import quick_retries, scripted_server

# The first client imports its transport. Were that in a test with pytester, which unloads new
# modules, later clients would look for stale exception classes and miss every connection fault.
OpenAI(base_url="http://127.0.0.1/v1", api_key="none").close()


@pytest.fixture
def server():
    with scripted_server() as server:
        yield server


@pytest.fixture
def served(server, monkeypatch):
    """Makes a model behind `server`, with short waits between tries."""
    quick_retries(monkeypatch)

    def make(**settings):
        settings = {"base_url": server.url} | settings
        return ServedModel(ModelSpec("openai:vlm", "vlm", "openai", "vlm", **settings))

    return make
