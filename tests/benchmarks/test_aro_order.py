import hashlib
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_vlmcomp.benchmarks import aro
from pytest_vlmcomp.benchmarks.catalogue import load_benchmark
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.sources import perturbations
from pytest_vlmcomp.sources.perturbations import normalise, perturb
from tests.support.benchmark_files import (
    COCO_URL,
    coco_zip,
    parquet,
    png,
    publish,
    put,
    set_official_rows,
)

FILE = aro.CAPTIONS["coco_order"]
CAPTIONS = ["A small brown dog chases a red ball across the green park.", "Dogs."]
KARPATHY = [{"image": "val2014/a.jpg", "caption": CAPTIONS}]


def load(data_dir=None, name="coco_order", **options):
    return load_benchmark("aro", DataRequest(data_dir, (name,), **options))


@pytest.fixture
def tagger():
    pytest.importorskip("nltk")
    pytest.importorskip(perturbations.SPACY_MODEL)


@pytest.fixture
def data(tmp_path):
    put(tmp_path / "aro" / FILE, KARPATHY)
    put(tmp_path / "aro/val2014/a.jpg", png("red"))
    return tmp_path


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ('A "Big"  (red) bus; stop!\n', "a big red bus stop"),
        ("Man's t-shirt, or not?", "man's t-shirt, or not?"),
        ("w " * 40, " ".join("w" * 30)),
    ],
)
def test_normalising(caption, expected):
    assert normalise(caption) == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["NN", "NNPS", "JJ", "JJR", "DT", "VBZ"]), min_size=1, max_size=14))
def test_each_perturbation_moves_only_what_it_should(tags):
    words = [str(place) for place in range(len(tags))]
    drawn = perturb(" ".join(tags), list(zip(words, tags, strict=True)), words)
    content, others, within, between = orders = [[int(w) for w in c.split()] for c in drawn]
    assert all(sorted(order) == list(range(len(tags))) for order in orders)
    for place, tag in enumerate(tags):
        if tag[:2] in ("NN", "JJ"):
            assert (tags[content[place]][:2], others[place]) == (tag[:2], place)
        else:
            assert content[place] == place
        assert within[place] // 3 == place // 3
        if place % 3:
            assert between.index(place) == between.index(place - 1) + 1


def test_karpathy_rows_depend_on_their_caption_alone(tagger, data):
    [subset] = load(data).subsets
    [example] = subset.examples
    true, *false = example.captions
    assert true == "a small brown dog chases a red ball across the green park"
    assert [sorted(caption.split()) for caption in false] == [sorted(true.split())] * 4
    assert (example.id, example.images[0].name, subset.is_sample) == ("0", "a.jpg", True)

    put(data / "aro" / FILE, [{"image": "val2014/b.jpg", "caption": CAPTIONS[::-1]}])
    [moved] = load(data, seed=7).subsets[0].examples
    assert (moved.id, moved.captions) == ("1", example.captions)


def test_only_the_first_run_needs_spacy(tagger, data, monkeypatch):
    first = load(data)
    monkeypatch.setitem(sys.modules, "spacy", None)
    assert load(data) == first


@pytest.mark.parametrize("missing", ["library", "model"])
def test_without_spacy_the_subset_says_how_to_get_it(data, monkeypatch, missing):
    if missing == "library":
        monkeypatch.setitem(sys.modules, "spacy", None)
    monkeypatch.setattr(perturbations, "SPACY_MODEL", "no_such_model")
    [(_, message)] = load(data).unavailable
    assert "pytest-vlmcomp[order]" in message


@pytest.mark.parametrize("own", [FILE, "val2014/a.jpg"])
@pytest.mark.usefixtures("small_coco")
def test_the_missing_karpathy_part_is_downloaded(tagger, server, tmp_path, monkeypatch, own):
    set_official_rows(monkeypatch, "aro/coco_order", 2)
    monkeypatch.setitem(
        aro.MD5, "coco_order", hashlib.md5(json.dumps(KARPATHY).encode()).hexdigest()
    )
    server.mirror(f"{aro.KARPATHY_URL}/{FILE}", json.dumps(KARPATHY).encode())
    server.mirror(COCO_URL.format("val2014"), coco_zip({"a.jpg": png("red")}, "val2014"))
    put(tmp_path / "aro" / own, KARPATHY)
    [subset] = load(tmp_path).subsets
    assert Path(subset.examples[0].images[0].location).is_file()
    assert (subset.is_sample, len(server.requests)) == (False, 1)
    assert load(tmp_path).notes == ()
    monkeypatch.setitem(aro.MD5, "coco_order", "0" * 32)
    assert load(tmp_path).subsets[0].is_sample


def test_flickr_photos_have_to_be_asked_for(tagger, tmp_path):
    entry = {"image": "flickr30k-images/1.jpg", "caption": CAPTIONS}
    put(tmp_path / "aro/flickr30k_test.json", [entry])
    assert "forms.illinois.edu" in load(tmp_path, "flickr_order").unavailable[0][1]
    photo = put(tmp_path / "aro/flickr30k-images/1.jpg", png("red"))
    assert load(tmp_path, "flickr_order").subsets[0].examples[0].images[0].location == str(photo)


TRUE = "a dog, it doesn't run"
FALSE = ("a dog , it does n't run", "it dog , a does n't run", "dog a , run it does n't", TRUE)


@pytest.fixture(params=aro.CAPTIONS)
def fixed_draw(request, server, monkeypatch):
    """Three rows, whose two different photos carry one name, stand for the whole set."""
    texts = {"correct_caption": TRUE, **{f"hard_text_{k}": c for k, c in enumerate(FALSE, 1)}}
    photos = [{"bytes": png(colour), "path": "x.png"} for colour in ("red", "blue", "blue")]
    copy = aro.HUB_COPIES[request.param][0]
    publish(server, *copy, parquet([{"images": photo, **texts} for photo in photos]))
    set_official_rows(monkeypatch, f"aro/{request.param}", 3)
    return request.param


def test_the_hub_draw_loses_the_scramblings_that_moved_nothing(fixed_draw):
    [subset] = load(name=fixed_draw, generative=True).subsets
    assert subset.examples[0].captions == (TRUE, *FALSE[1:3])
    assert (subset.rules.ties_win, subset.is_sample) == (False, False)
    red, blue, same = (example.images[0] for example in subset.examples)
    assert red.name != blue.name == same.name
    assert [p.open().getpixel((0, 0)) for p in (red, blue)] == [(255, 0, 0), (0, 0, 255)]


def test_the_paper_shows_five_captions_or_the_first_two(fixed_draw):
    [five] = load(name=fixed_draw, protocol="paper").subsets
    [two] = load(name=fixed_draw, protocol="paper", generative=True).subsets
    assert (five.examples[0].captions, five.rules.ties_win) == ((TRUE, *FALSE), True)
    assert (two.examples[0].captions, two.rules.ties_win) == ((TRUE, FALSE[0]), False)
