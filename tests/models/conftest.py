import shutil
from functools import cache

import pytest

from tests.support import tiny_contrastive
from tests.support.contrastive_scoring import noise_rows


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of `clip`, `siglip`, `siglip2` or `open_clip`, which a test must not change."""

    @cache
    def build(name="clip", seed=0):
        return getattr(tiny_contrastive, f"tiny_{name}")(tmp_path_factory.mktemp(name), seed)

    return build


@pytest.fixture
def own_clip(tiny, tmp_path):
    """A copy to change."""
    return shutil.copytree(tiny("clip"), tmp_path / "clip")


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    return noise_rows(tmp_path_factory.mktemp("rows"))


@pytest.fixture
def presets(tmp_path):
    """Writes a project's models.yaml."""

    def write(text):
        (tmp_path / "models.yaml").write_text(text)
        return tmp_path / "models.yaml"

    return write


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """Puts a folder in an offline Hub cache of the test's own, as if it had been downloaded."""
    from huggingface_hub import constants

    from pytest_vlmcomp.models.checkpoints import _commit

    def publish(repository, folder, commit="a" * 40):
        home = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        shutil.copytree(folder, home / "snapshots" / commit)
        (home / "refs").mkdir(exist_ok=True)
        (home / "refs" / "main").write_text(commit)
        _commit.cache_clear()

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    yield publish
    _commit.cache_clear()
