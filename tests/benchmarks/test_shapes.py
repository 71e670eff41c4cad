import hashlib
import re
from collections import Counter
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageOps

from pytest_vlmcomp import evaluate
from pytest_vlmcomp.benchmarks.catalogue import OFFICIAL_ROWS, load_benchmark
from pytest_vlmcomp.benchmarks.shapes import demonstration_examples
from pytest_vlmcomp.examples.example import DataRequest
from pytest_vlmcomp.examples.scenes import SHAPES, SIDE, draw, figures_of
from pytest_vlmcomp.files.storage import digest_of


@cache
def loaded(name):
    return load_benchmark(name, DataRequest())


def rows_of(name):
    return [example for subset in loaded(name).subsets for example in subset.examples]


def figures(picture):
    return figures_of(picture.location.removeprefix("scene:"))


def is_true(caption, picture):
    """Judged from the figures' places, not from how the row was made."""
    shown = {(figure.colour, figure.shape): figure for figure in figures(picture)}
    named = [shown.get(thing) for thing in re.findall(r"\ban? (\w+) (\w+)", caption)]
    if None in named:
        return False
    first, last = named[0], named[-1]
    gap = first.radius + last.radius
    relations = {
        "left of": last.x - first.x > gap,
        "right of": first.x - last.x > gap,
        "above": last.y - first.y > gap,
        "below": first.y - last.y > gap,
    }
    return all(holds for words, holds in relations.items() if words in caption)


def test_it_is_whole_and_the_same_for_every_seed():
    assert {s.name: len(s.examples) for s in loaded("shapes").subsets} == OFFICIAL_ROWS["shapes"]
    assert not any(subset.is_sample for subset in loaded("shapes").subsets)
    assert loaded("shapes").default_demos == "drawn"
    assert load_benchmark("shapes", DataRequest(seed=3)) == loaded("shapes")


def test_the_rows_are_those_that_baselines_were_recorded_on():
    rows = [([picture.location for picture in e.images], e.captions) for e in rows_of("shapes")]
    assert digest_of(rows)[:16] == "3fcbd1be545fc166"


def test_caption_k_is_true_of_image_k_and_of_no_other():
    for example in (*rows_of("shapes"), *rows_of("scenes"), *demonstration_examples()):
        for i, picture in enumerate(example.images):
            assert [is_true(caption, picture) for caption in example.captions] == [i == 0, i == 1]


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("name", ["shapes", "scenes"])
def test_captions_alone_cannot_beat_chance(name, position):
    subset = loaded(name).subsets[position]
    asked = Counter(example.captions for example in subset.examples)
    assert all(asked[false, true] == count for (true, false), count in asked.items())
    assert set(Counter(example.images for example in subset.examples).values()) == {2}


def test_scenes_are_fixed_distinct_and_never_square():
    assert {s.name: len(s.examples) for s in loaded("scenes").subsets} == OFFICIAL_ROWS["scenes"]
    assert len({row.images for row in rows_of("scenes")}) == 720
    assert (
        digest_of([(e.images[0].location, e.captions) for e in rows_of("scenes")])[:16]
        == "572609225618fe8e"
    )
    sizes = set()
    for row in loaded("scenes").subsets[2].examples[:56:4]:
        image = row.images[0].open()
        left, top, right, bottom = ImageOps.invert(image).getbbox()
        assert min(left, top, image.width - right, image.height - bottom) > 0
        sizes.add((image.size, *row.tags))
    assert len(sizes) == 14
    assert all(width != height for (width, height), _ in sizes)


class Resizing:
    def __init__(self, resize):
        self.resize = resize

    def encode_images(self, images):
        return [np.asarray(self.resize(image, (4, 4))).ravel() for image in images]

    def encode_texts(self, texts):
        return [list(hashlib.sha384(text.encode()).digest()) for text in texts]


@pytest.mark.parametrize("resize", [ImageOps.pad, ImageOps.fit])
@pytest.mark.parametrize(("benchmark_name", "moved"), [("shapes", 0), ("scenes", 8)])
def test_only_scenes_notice_padding_or_cropping(resize, benchmark_name, moved):
    before, after = (
        evaluate(Resizing(way), f"{benchmark_name}/attributes", limit=8).outcomes
        for way in (Image.Image.resize, resize)
    )
    assert sum(a.scores != b.scores for a, b in zip(before, after, strict=True)) == moved


def test_every_figure_is_inside_the_picture():
    for figure in (f for example in rows_of("shapes") for p in example.images for f in figures(p)):
        assert all(figure.radius < place < SIDE - figure.radius for place in (figure.x, figure.y))


def test_demonstrations_share_no_scene_or_caption_with_the_benchmark():
    demonstrations = demonstration_examples()
    scenes = {example.images[0] for example in demonstrations}
    assert len(demonstrations) == len(scenes) == 8
    assert not scenes & {picture for example in rows_of("shapes") for picture in example.images}
    captions = {caption for example in rows_of("shapes") for caption in example.captions}
    assert not any(captions.intersection(example.captions) for example in demonstrations)


def test_a_figure_is_drawn_in_its_place_and_colour():
    image = draw("red circle 96 150 70;blue star 288 250 70")
    places = [(96, 150), (288, 250), (192, 192)]
    assert [image.getpixel(p) for p in places] == [(225, 25, 25), (25, 70, 230), (255, 255, 255)]
    assert len({draw(f"red {shape} 192 192 90").tobytes() for shape in SHAPES}) == len(SHAPES)
