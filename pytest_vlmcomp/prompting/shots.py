"""Drawing demonstrations and their letters from a set. Rows that draw alike share a prefix."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.picture import Picture, PictureError, source_digest
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.prompting.prompt import Demonstration, Shot

# COCO numbers a photo the same in every split and copy, whatever its bytes.
_COCO_NUMBER = re.compile(r"(?<!\d)(0{6}\d{6})\.jpg$")

Seed = int | tuple[int, int]
"""The run's seed, paired with the draw's number for every draw after the first."""


@dataclass(frozen=True, slots=True)
class DemonstrationSet:
    name: str
    """Names the mode, as in `5-shot-real`."""
    demonstrations: tuple[Demonstration, ...]
    is_table: bool = False
    """A table may hold an image many times, and the benchmark's own images too."""


def draw_shots(
    demos: DemonstrationSet, count: int, seed: Seed, *, keep_order: bool = False
) -> tuple[Shot, ...]:
    available = len(demos.demonstrations)
    if count > available:
        raise UsageError(
            f"{count} shots were asked for, but the {demos.name!r} set has {available} "
            "demonstrations. Lower --shots or give a larger set with --vlm-demos."
        )
    order = demos.demonstrations if keep_order else drawn_order(demos, seed)
    return lettered(order[:count], seed)


def drawn_order(demos: DemonstrationSet, seed: Seed) -> list[Demonstration]:
    return [demos.demonstrations[i] for i in _shuffled(len(demos.demonstrations), seed, "order")]


def lettered(chosen: Sequence[Demonstration], seed: Seed) -> tuple[Shot, ...]:
    """Put the true caption first in half of them. The seed decides for an odd one out."""
    odd = _shuffled(2, seed, "odd")[0]
    true_first = [(place + odd) % 2 == 0 for place in _shuffled(len(chosen), seed, "letters")]
    return tuple(map(Shot, chosen, true_first))


def flipped(shot: Shot) -> Shot:
    """The same captions in the same places, with the wrong answers."""
    demo = shot.demonstration
    swapped = replace(demo, caption=demo.negative_caption, negative_caption=demo.caption)
    return Shot(swapped, not shot.true_first)


class Recogniser:
    """Tells whether two pictures show the same image, by bytes or COCO number, ignoring crops."""

    def __init__(self) -> None:
        self._number_and_size = cache(_number_and_size)

    def is_same(self, one: Picture, other: Picture) -> bool:
        (number, size), (other_number, other_size) = map(self._number_and_size, (one, other))
        if number and number == other_number:
            return True
        with suppress(PictureError):  # A missing image fails its own items later.
            return size == other_size and source_digest(one) == source_digest(other)
        return False

    def first_unseen(
        self, candidates: Iterable[Demonstration], count: int, seen: Sequence[Picture] = ()
    ) -> list[Demonstration]:
        """The first `count` candidates whose images differ from each other and from `seen`."""
        chosen: list[Demonstration] = []
        for candidate in candidates:
            if len(chosen) == count:
                break
            others = (*seen, *(each.image for each in chosen))
            if not any(self.is_same(candidate.image, other) for other in others):
                chosen.append(candidate)
        return chosen


def _number_and_size(image: Picture) -> tuple[list[str], int | None]:
    """Its COCO number and its file's size. Files of different sizes need not be read."""
    size = None
    with suppress(OSError, ValueError):
        size = Path(image.location).stat().st_size
    return _COCO_NUMBER.findall(image.name), size


@cache
def _shuffled(count: int, seed: Seed, purpose: str) -> list[int]:
    # Hashes, unlike `random`, promise the same order in every Python version.
    return sorted(range(count), key=lambda index: digest_of([seed, purpose, index]))
