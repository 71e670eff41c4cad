"""Putting several examples' prompts to a model in one call."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import TypeVar

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.scoring.score import Matrix

Question = TypeVar("Question")
Answer = TypeVar("Answer")


def ask_once_each(
    questions: Sequence[Sequence[Question]], ask: Callable[[list[Question]], Sequence[Answer]]
) -> list[list[Answer]]:
    """Answer each example's questions. Equal questions are asked once, so they tie exactly."""
    places: dict[Question, int] = {}
    asked = [[places.setdefault(question, len(places)) for question in own] for own in questions]
    answers = ask(list(places))
    if len(answers) != len(places):
        raise UsageError(f"The model gave {len(answers)} answers to {len(places)} prompts.")
    return [[answers[place] for place in own] for own in asked]


def as_matrix(example: Example, cells: Sequence[float]) -> Matrix:
    """Fold scores given image by image, then caption by caption."""
    values = map(float, cells)
    return tuple(tuple(islice(values, len(example.captions))) for _ in example.images)


def tied(example: Example) -> Matrix:
    return tuple((0.0,) * len(example.captions) for _ in example.images)
