import pytest

from tests.support.file_server import serving_downloads


@pytest.fixture
def server(monkeypatch):
    with serving_downloads(monkeypatch) as server:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        yield server
