import random

import pytest
from PIL import Image

from pytest_vlmcomp.benchmarks.catalogue import (
    benchmark_name,
    load_benchmark,
    parse_reference,
    reference_text,
)
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.examples.scenes import figures_of


@pytest.fixture
def rows_of(tmp_path):
    def rows_of(pairs, **request):
        lines = ["image\tcaption", *(f"{image}\t{caption}" for image, caption in pairs)]
        (tmp_path / "mine.tsv").write_text("\n".join(lines))
        ref = parse_reference("retrieval:mine.tsv", tmp_path)
        [subset] = load_benchmark(ref, DataRequest(**request)).subsets
        return subset.examples

    return rows_of


MANY = [(f"{n // 2}.jpg", f"photo {n // 2} view {n % 2}") for n in range(1000)]


def test_each_true_caption_meets_49_of_other_images(rows_of):
    rows = rows_of(MANY)
    assert sorted((row.images[0].name, row.captions[0]) for row in rows) == sorted(MANY)
    for row in rows:
        assert (row.benchmark, row.subset, len(set(row.captions))) == ("mine-retrieval", "all", 50)
        own = row.captions[0].rpartition("view")[0]
        assert not any(caption.startswith(own) for caption in row.captions[1:])
    assert len({caption for row in rows for caption in row.captions[1:]}) == 1000


def test_the_draw_depends_on_the_seed_and_little_else(rows_of):
    rows = rows_of(MANY)
    assert rows_of(random.Random(0).sample(MANY, len(MANY))) == rows
    assert not set(rows_of(MANY, seed=1)) & set(rows)
    limited = rows_of(MANY, limit=20)
    assert len(limited) == 20
    assert set(limited) < set(rows)
    assert len(set(rows_of([*MANY, ("new.jpg", "new")])) & set(rows)) > 900


def test_with_50_captions_it_is_classification(rows_of):
    classes = [f"class {n}" for n in range(50)]
    rows = rows_of([(f"{n}.jpg", classes[n % 50]) for n in range(120)])
    assert [sorted(row.captions) for row in rows] == [sorted(classes)] * 120


def test_a_caption_that_is_also_true_is_never_a_false_one(rows_of, tmp_path):
    for name, colour in (("a", "red"), ("copy", "red"), ("b", "blue"), ("c", "green")):
        Image.new("RGB", (2, 2), colour).save(tmp_path / f"{name}.bmp")
    pairs = [("a", "a cat"), ("a", "A cat!"), ("copy", "a pet"), ("b", "A Cat."), ("c", "a dog")]
    rows = rows_of([(f"{name}.bmp", caption) for name, caption in pairs])
    assert [(row.images[0].name, row.captions[1:]) for row in rows] == [
        ("a.bmp", ("a dog",)),
        ("b.bmp", ("a dog", "a pet")),
        ("c.bmp", ("a cat", "a pet")),
        ("copy.bmp", ("a dog",)),
    ]
    with pytest.raises(UsageError, match="needs images with different captions"):
        rows_of([("a.bmp", "a cat"), ("copy.bmp", "a pet")])


def test_a_built_in_source(tmp_path):
    ref = parse_reference("retrieval:shapes", tmp_path)
    benchmark = load_benchmark(ref, DataRequest(limit=300))
    assert (benchmark.name, benchmark.default_demos) == ("shapes-retrieval", "drawn")
    for row in benchmark.subsets[0].examples:
        figures = figures_of(row.images[0].location.removeprefix("scene:"))
        shown = [sum(f"{f.colour} {f.shape}" in text for f in figures) for text in row.captions]
        named = [1 if len(text.split()) == 3 else 2 for text in row.captions]
        assert [a == b for a, b in zip(shown, named, strict=True)] == [True] + [False] * 49


def test_a_source_that_cannot_be_had_is_unavailable(tmp_path):
    benchmark = load_benchmark(parse_reference("retrieval:sugarcrepe", tmp_path), DataRequest())
    [(subset, message)] = benchmark.unavailable
    assert (benchmark.subsets, subset) == ((), "all")
    assert "vlmcomp download sugarcrepe" in message


@pytest.mark.parametrize(
    ("typed", "options", "name"),
    [
        ("aro/coco_order", {}, "aro/coco_order"),
        ("pets.csv", {}, "pets"),
        ("./aro", {"name": "my aro"}, "my-aro"),
        ("../../beside/C#=1.csv", {"split": "a,b#c=d+e%20"}, "C-1"),
        ("/data/pets.csv", {"columns": {"Negative Caption": ["foil 1", "foil 2"]}}, "pets"),
        ("hf:me/pets:small", {"revision": "refs/pr/1"}, "pets-small"),
        ("retrieval:aro", {}, "aro-retrieval"),
        ("retrieval:aro/coco_order", {}, "aro-coco_order-retrieval"),
        ("retrieval:aro/photos.json#images=val,caption=en", {}, "photos-retrieval"),
        ("retrieval:photos", {}, "photos-retrieval"),
        ("retrieval:photos", {"name": "mine"}, "mine-retrieval"),
    ],
)
def test_a_references_text_is_read_back_from_the_project(tmp_path, typed, options, name):
    project = tmp_path / "project"
    for folder in ("aro", "photos"):
        (project / "evals" / folder).mkdir(parents=True)
    ref = parse_reference(typed, project / "evals", **options)
    text = reference_text(ref, project)
    assert benchmark_name(ref) == name
    assert parse_reference(text, project) == ref
    assert str(tmp_path) not in text


def test_an_unknown_source_is_named(tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'sugarcrepe'"):
        parse_reference("retrieval:sugarcrep", tmp_path)
    with pytest.raises(UsageError, match="takes a benchmark, a table or a folder"):
        parse_reference("retrieval:", tmp_path)
