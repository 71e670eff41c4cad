"""`py:MODULE:FACTORY`."""

import sys

import pytest

from pytest_vlmcomp.errors import UsageError
from tests.support.contrastive_scoring import cosines, identity, loaded, spec_of

SOURCE = """
built = []

class Encoder:
    def __init__(self, **options):
        built.append(options)
    def encode_images(self, images):
        return [[1, 0] for _ in images]
    def encode_texts(self, texts):
        return [[3, 4] for _ in texts]

class Pinned(Encoder):
    fingerprint = "v1"

class Talker:
    def generate(self, prompts, max_new_tokens):
        return ["A" for _ in prompts]

def annotated(device, dtype, size=1) -> Encoder:
    return Encoder(device=device, dtype=dtype, size=size)

def bare():
    return Encoder()

def wrong():
    return "a model"

def failing() -> Encoder:
    raise SystemExit("no weights")
"""


@pytest.fixture(autouse=True)
def _module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


@pytest.mark.parametrize(
    ("factory", "kind"),
    [("Encoder", "contrastive"), ("annotated", "contrastive"), ("Talker", "generative")],
)
def test_a_class_or_an_annotation_tells_the_kind_without_building(factory, kind):
    assert spec_of(f"py:mine:{factory}").kind == kind
    assert sys.modules["mine"].built == []


def test_a_factory_that_must_be_called_to_tell_is_called_once(rows):
    assert cosines(loaded("py:mine:bare"), rows[:1])[0] == pytest.approx([0.6, 0.6])
    assert sys.modules["mine"].built == [{}]


def test_a_factory_gets_the_runtime_that_it_asks_for_and_its_options(presets):
    loaded("big", presets("big: {model: py:mine:annotated, load_options: {size: 9}}"))
    assert sys.modules["mine"].built == [{"device": "cpu", "dtype": "float32", "size": 9}]


def test_only_a_model_with_a_fingerprint_is_cached(tmp_path):
    assert not identity("py:mine:Encoder").cacheable
    first = identity("py:mine:Pinned")
    sys.modules["mine"].Pinned.fingerprint = lambda: "v2"
    second = identity("py:mine:Pinned")
    (tmp_path / "mine.py").write_text(SOURCE.replace("[3, 4]", "[4, 3]"))
    third = identity("py:mine:Pinned")
    assert first.cacheable
    assert len({each.facts["weights"] for each in (first, second, third)}) == 3


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("mine", "write py:MODULE:FACTORY"),
        ("evals/mine.py:make", "write py:MODULE:FACTORY"),
        ("absent:make", "No module named 'absent'"),
        ("mine:Encodr", "has no attribute 'Encodr'"),
        ("mine:built", "is not a callable object"),
        ("mine:wrong", "gave a str. A model needs both encode_images and encode_texts"),
        ("mine:failing", "the factory raised SystemExit: no weights"),
    ],
)
def test_a_factory_that_cannot_be_used_gets_a_message(source, message):
    with pytest.raises(UsageError, match=message):
        loaded(f"py:{source}")
