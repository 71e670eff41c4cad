"""Scenes like those of `shapes`, on wide and tall pictures.

Squashing, padding and cropping all leave a square as it is, so `shapes` cannot tell them apart.
"""

from dataclasses import replace

from pytest_vlmcomp.benchmarks.shapes import drawn_examples, picture_of, shows_all_named
from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.examples.scenes import SIDE, describe, figures_of
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest

SIZES = {"objects": 240, "attributes": 600, "relations": 600}
# An odd number of them, so that each gets both horizontal and vertical relations.
CANVASES = ((512, 384), (384, 512), (576, 384), (384, 576), (683, 384), (384, 683), (768, 384))


def _subset(asked: SubsetRequest) -> Subset:
    examples = []
    for position, row in enumerate(drawn_examples(asked.subset, asked.rows)):
        # Four rows in a run ask about the same objects, and they share a size.
        width, height = CANVASES[position // 4 % len(CANVASES)]
        figures = [
            figure._replace(x=figure.x * width // SIDE, y=figure.y * height // SIDE)
            for figure in figures_of(row.images[0].location)
        ]
        picture = picture_of(f"{width}x{height}:{describe(figures)}")
        examples.append(replace(row, benchmark=asked.benchmark, images=(picture,)))
    return Subset(asked.subset, tuple(examples))


def _sources(asked: SubsetRequest) -> list[Source]:
    return [Source("built in", True, lambda: _subset(asked))]


BENCHMARK = Declaration(SIZES, _sources, demos="drawn", may_be_true=shows_all_named)
