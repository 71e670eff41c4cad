"""A back end is one file, found by a scan of its folder."""

import subprocess
import sys

import pytest

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.models import backends as folder
from pytest_vlmcomp.models.loading import files_used, pending_download
from pytest_vlmcomp.models.spec import backends
from tests.support.contrastive_scoring import cosines, identity, loaded, spec_of

SOURCE = """
from types import SimpleNamespace

from pytest_vlmcomp.models.spec import Backend, Identity

def load(spec, runtime):
    model = SimpleNamespace(
        encode_images=lambda images: [[1, 0] for _ in images],
        encode_texts=lambda texts: [[int(spec.source), 4] for _ in texts],
    )
    return model, None

BACKEND = Backend(
    load=load, identify=lambda spec: Identity({"weights": spec.source}, True), kind="contrastive"
)
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(SOURCE)
    monkeypatch.setattr(folder, "__path__", [*folder.__path__, str(tmp_path)])
    backends.cache_clear()
    yield
    backends.cache_clear()
    sys.modules.pop(f"{folder.__name__}.toy", None)


def test_a_new_file_is_a_new_prefix(toy, rows, presets):
    assert cosines(loaded("toy:3"), rows[:1])[0] == pytest.approx([0.6, 0.6])
    file = presets("mine: {model: 'toy:3'}")
    assert cosines(loaded("mine@0", file), rows[:1])[0] == pytest.approx([0, 0])
    assert identity("mine@0", file).facts.items() >= {("backend", "toy"), ("weights", "0")}
    assert (files_used(spec_of("toy:3")), pending_download(spec_of("toy:3"))) == ("toy:3", None)
    with pytest.raises(UsageError, match="Did you mean 'toy:'"):
        spec_of("toi:3")
    with pytest.raises(UsageError, match="'quantize' does not apply to toy"):
        spec_of("mine", presets("mine: {model: 'toy:3', quantize: int8}"))


def test_finding_the_back_ends_imports_no_heavy_library():
    code = (
        "import sys; from pytest_vlmcomp.models.spec import backends; "
        "print(*backends(), *{'torch', 'numpy', 'openai', 'huggingface_hub'} & set(sys.modules))"
    )
    found = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert found.split() == ["hf", "open_clip", "openai", "py"]


def test_a_null_option_is_kept_and_identifies_a_served_model(presets):
    file = presets("a: {model: openai:m}\nb: {model: a, load_options: {temperature: null}}")
    assert spec_of("b", file).load_options == {"temperature": None}
    assert identity("a", file) != identity("b", file)
