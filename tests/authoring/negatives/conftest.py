import pytest

from pytest_vlmcomp.authoring.negatives.language_models import LanguageModels, Memo
from tests.support.text_models import TextModels


@pytest.fixture
def fakes(monkeypatch):
    return TextModels(monkeypatch)


@pytest.fixture
def models(tmp_path):
    return LanguageModels(Memo(tmp_path / "memo.sqlite"))
