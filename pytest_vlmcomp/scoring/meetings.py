"""A/B questions in which a true caption meets a false one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.templates import Templates


@dataclass(frozen=True, slots=True)
class Meeting:
    image: int
    """Also the index of the true caption."""
    rival: int
    true_first: bool

    def prompt(self, example: Example, templates: Templates) -> Prompt:
        true, false = example.captions[self.image], example.captions[self.rival]
        first, second = (true, false) if self.true_first else (false, true)
        return templates.choice(example.images[self.image], first, second)


def meetings_of(example: Example, one_order_seed: int | None) -> list[Meeting]:
    """Both orders of each pair, or one order drawn from the seed and the captions."""

    def orders(image: int, rival: int) -> tuple[bool, ...]:
        if one_order_seed is None:
            return True, False
        coin = digest_of([one_order_seed, example.captions[image], example.captions[rival]])
        return (int(coin[0], 16) % 2 == 0,)

    return [
        Meeting(image, rival, true_first)
        for image in range(len(example.images))
        for rival in range(len(example.captions))
        if rival != image
        for true_first in orders(image, rival)
    ]


def rival_values(
    example: Example, meetings: Sequence[Meeting], values: Sequence[float]
) -> list[list[float]]:
    """Each cell's values, image by image. A true caption's cell holds only 0."""
    cells: dict[tuple[int, int], list[float]] = {}
    for meeting, value in zip(meetings, values, strict=True):
        cells.setdefault((meeting.image, meeting.rival), []).append(value)
    return [
        cells.get((image, caption), [0.0])
        for image in range(len(example.images))
        for caption in range(len(example.captions))
    ]


def order_details(meetings: Sequence[Meeting], values: Sequence[float]) -> dict[str, Any]:
    """Whether every false caption lost in each order, where both were tried."""
    return {
        name: all(
            value < 0
            for meeting, value in zip(meetings, values, strict=True)
            if meeting.true_first == true_first
        )
        for name, true_first in (("true_first", True), ("true_second", False))
    }
