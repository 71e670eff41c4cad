"""The built-in benchmark of drawn scenes.

Each pair of captions is asked as often with the one true as with the other, so no rule that reads
only the captions can beat chance.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

from pytest_vlmcomp.examples.example import Example, Subset
from pytest_vlmcomp.examples.picture import SCENE_SCHEME, Picture
from pytest_vlmcomp.examples.sampling import shuffled
from pytest_vlmcomp.examples.scenes import SHAPES, SIDE, Figure, describe
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.sources.declaration import Declaration, Source, SubsetRequest

NAME = "shapes"
SIZES = {"objects": 240, "attributes": 240, "relations": 240, "pairs": 200}

_COLOURS = ("red", "green", "blue", "yellow", "purple", "orange")
# Colours that the benchmark never uses, so no demonstration holds one of its answers.
_DEMONSTRATION_COLOURS = ("black", "pink", "brown")

_AXES = ("horizontal", "vertical")
_RELATIONS = {"horizontal": ("to the left of", "to the right of"), "vertical": ("above", "below")}


class _Object(NamedTuple):
    colour: str
    shape: str

    def __str__(self) -> str:
        return f"{'an' if self.colour[0] in 'aeiou' else 'a'} {self.colour} {self.shape}"


class _ScenePair(NamedTuple):
    """Two scenes. In each wording, caption k is true of scene k and false of the other."""

    scenes: tuple[Picture, Picture]
    wordings: tuple[tuple[str, str], ...]
    tag: str


_Row = tuple[tuple[Picture, ...], tuple[str, ...], tuple[str, ...]]
"""Images, captions and tags."""


def _sources(asked: SubsetRequest) -> list[Source]:
    name = asked.subset
    return [Source("built in", True, lambda: Subset(name, drawn_examples(name, asked.rows)))]


def shows_all_named(picture: Picture, caption: str) -> bool:
    """Whether the scene has every coloured shape that the caption names."""
    named = re.findall(rf"\w+ (?:{'|'.join(SHAPES)})\b", caption)
    return all(thing in picture.location for thing in named)


BENCHMARK = Declaration(
    SIZES, _sources, runs_by_default=True, demos="drawn", may_be_true=shows_all_named
)


def demonstration_examples() -> tuple[Example, ...]:
    """Eight one-image scenes that are not in the benchmark, with the kinds taking turns."""
    kinds = [
        shuffled(_rows(subset, _DEMONSTRATION_COLOURS), Random(0))
        for subset in ("attributes", "objects", "relations")
    ]
    rows = itertools.chain.from_iterable(zip(*kinds, strict=False))
    one_per_scene = {row[0]: row for row in rows}
    return _examples("demonstrations", list(one_per_scene.values())[:8])


def drawn_examples(subset: str, count: int) -> tuple[Example, ...]:
    return _examples(subset, itertools.islice(_rows(subset, _COLOURS), count))


def _examples(subset: str, rows: Iterable[_Row]) -> tuple[Example, ...]:
    return tuple(
        Example(NAME, subset, str(position), images, captions, tags=tags)
        for position, (images, captions, tags) in enumerate(rows)
    )


def _object_rows(generator: Random, colours: Sequence[str]) -> Iterator[_Row]:
    for _, colour, shape in itertools.product(range(2), colours, SHAPES):
        thing = _Object(colour, shape)
        others = shuffled((other for other in SHAPES if other != shape), generator)
        for wrong_shapes in (others[:2], others[2:]):
            x, y = (_near(SIDE // 2, 30, generator) for _ in "xy")
            scene = picture_of(describe([Figure(colour, shape, x, y, _near(125, 20, generator))]))
            for wrong in wrong_shapes:
                yield (scene,), (str(thing), str(_Object(colour, wrong))), ()


def _rows(subset: str, colours: Sequence[str]) -> Iterator[_Row]:
    generator = Random(subset)
    if subset == "objects":
        yield from _object_rows(generator, colours)
        return
    choices = itertools.product(
        itertools.combinations(colours, 2), itertools.combinations(SHAPES, 2)
    )
    for choice, axis in zip(shuffled(choices, generator), itertools.cycle(_AXES)):
        # Two objects that differ in both colour and shape.
        first, second = map(_Object, *(shuffled(two, generator) for two in choice))
        pairs = []
        if subset in ("attributes", "pairs"):
            pairs.append(_colours_swapped(first, second, generator))
        if subset in ("relations", "pairs"):
            pairs.append(_places_swapped(first, second, axis, generator))
        for pair in pairs:
            if subset == "pairs":
                yield pair.scenes, shuffled(pair.wordings, generator)[0], (pair.tag,)
                continue
            for k, wording in itertools.product((0, 1), pair.wordings):
                yield (pair.scenes[k],), (wording[k], wording[1 - k]), (pair.tag,)


def _colours_swapped(first: _Object, second: _Object, generator: Random) -> _ScenePair:
    third, fourth = _Object(second.colour, first.shape), _Object(first.colour, second.shape)
    axis = shuffled(_AXES, generator)[0]
    scenes = (_scene(first, second, axis, generator), _scene(third, fourth, axis, generator))
    wordings = (
        (f"{first} and {second}", f"{third} and {fourth}"),
        (f"{second} and {first}", f"{fourth} and {third}"),
    )
    return _ScenePair(scenes, wordings, "colour")


def _places_swapped(first: _Object, second: _Object, axis: str, generator: Random) -> _ScenePair:
    before, after = _RELATIONS[axis]
    scenes = (_scene(first, second, axis, generator), _scene(second, first, axis, generator))
    wordings = (
        (f"{first} {before} {second}", f"{second} {before} {first}"),
        (f"{second} {after} {first}", f"{first} {after} {second}"),
    )
    return _ScenePair(scenes, wordings, axis)


def _scene(first: _Object, second: _Object, axis: str, generator: Random) -> Picture:
    """The first object is left of, or above, the second, and level with it the other way."""
    across = _near(SIDE // 2, 40, generator)
    figures = []
    for thing, centre in ((first, SIDE // 4), (second, 3 * SIDE // 4)):
        along = _near(centre, 5, generator)
        x, y = (along, across) if axis == "horizontal" else (across, along)
        figures.append(Figure(*thing, x, y, _near(78, 7, generator)))
    return picture_of(describe(figures))


def picture_of(description: str) -> Picture:
    return Picture(f"scene-{digest_of(description)[:12]}", SCENE_SCHEME + description)


def _near(value: int, spread: int, generator: Random) -> int:
    return value + round((2 * generator.random() - 1) * spread)
