"""A/B questions between a true and a false caption, and the scores that their answers give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.measure import contests
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.scorer import Matrix


@dataclass(frozen=True, slots=True)
class ABQuestion:
    image: int
    true: int
    false: int
    true_first: bool

    def captions(self, example: Example) -> tuple[str, str]:
        true, false = example.captions[self.true], example.captions[self.false]
        return (true, false) if self.true_first else (false, true)

    def prompt(self, example: Example, templates: Templates) -> Prompt:
        return templates.of(example).choice(example.images[self.image], *self.captions(example))


def ab_questions(example: Example, one_order_seed: int | None) -> list[ABQuestion]:
    """Both orders of each pair, or one order drawn from the seed and the captions."""

    def orders(true: int, false: int) -> tuple[bool, ...]:
        if one_order_seed is None:
            return True, False
        coin = digest_of([one_order_seed, example.captions[true], example.captions[false]])
        return (int(coin[0], 16) % 2 == 0,)

    return [
        ABQuestion(image, true, false, true_first)
        for (image, true), (_, false) in contests(example.shape, "captions")
        for true_first in orders(true, false)
    ]


def matrix_of(
    example: Example, questions: Sequence[ABQuestion], advantages: Sequence[float]
) -> Matrix:
    """`advantages` say by how much each answer preferred the false caption.

    They are averaged over the orders, and a false caption scores its largest. The weakest true
    caption scores 0 and the others more, so that the row's margin is that of its worst question.
    """
    by_pair: dict[tuple[int, int, int], list[float]] = {}
    for question, advantage in zip(questions, advantages, strict=True):
        by_pair.setdefault((question.image, question.true, question.false), []).append(advantage)
    by_cell: dict[tuple[int, int], list[float]] = {}
    for (image, *captions), values in by_pair.items():
        for caption in captions:
            by_cell.setdefault((image, caption), []).append(sum(values) / len(values))
    rows = []
    for image in range(len(example.images)):
        # NumPy's maximum, unlike Python's, keeps a NaN.
        best = [float(np.max(by_cell.get((image, c), 0.0))) for c in range(len(example.captions))]
        is_true = [example.shape.is_true(image, caption) for caption in range(len(best))]
        rows.append(tuple(max(best) - b if t else b for b, t in zip(best, is_true, strict=True)))
    return tuple(rows)


def order_details(questions: Sequence[ABQuestion], advantages: Sequence[float]) -> dict[str, Any]:
    """Whether every false caption lost in each order, where both were tried."""
    return {
        name: all(
            advantage < 0
            for question, advantage in zip(questions, advantages, strict=True)
            if question.true_first == true_first
        )
        for name, true_first in (("true_first", True), ("true_second", False))
    }
