import pytest

from tests.support.text_models import TextModels


@pytest.fixture
def fakes(monkeypatch):
    return TextModels(monkeypatch)
