"""What a scorer is given and returns, and how it asks a model."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import AnsweringModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.templates import Templates

Matrix = tuple[tuple[float, ...], ...]

Guessing = Literal["ranking", "pairwise", "both-orders", "yes-no"]
"""What is random when a model guesses, which sets the chance level.

ranking: the order of all the scores. pairwise: each pair of a true and a false caption.
both-orders: each pair in each caption order. yes-no: each cell of the matrix.
The middle two ask about one image at a time, so their scores cannot be compared across images.
"""

Question = TypeVar("Question")
Answer = TypeVar("Answer")
LogProbs = Sequence[float] | None


@dataclass(frozen=True, slots=True)
class Score:
    matrix: Matrix
    """One row per image and one column per caption. Higher is better."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """For people, in JSON types. Reports know these keys:

    `true_first`, `true_second`: whether every answer was right in that caption order.
    `replies`: the generated texts. `unreadable`: an answer could not be read.
    `answer_share`: how much of the probability the allowed answers held.
    `truncated`: how many captions were cut at the context length.
    """


@dataclass(frozen=True)
class Setup:
    """What a scorer is made from."""

    templates: Templates
    several_images: bool = False
    seed: int = 0

    @property
    def one_order_seed(self) -> int | None:
        """The paper shows two captions in one drawn order, not in both."""
        return self.seed if self.templates.paper else None


class Scorer(Protocol):
    """A module of this folder offers one as `SCORER`: a class that is called with a `Setup`."""

    name: ClassVar[str]
    needs: ClassVar[type]
    """The Protocol that the model must meet."""

    @property
    def guessing(self) -> Guessing: ...

    @property
    def version(self) -> str:
        """Baselines hold for one version. Change it when scores come to mean something else."""

    def prompts(self, example: Example) -> Sequence[Prompt]: ...

    def score(self, model: Any, examples: Sequence[Example]) -> Sequence[Score]: ...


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


def ask_log_probs(
    model: AnsweringModel, prompts: Sequence[Sequence[Prompt]], answers: tuple[str, ...]
) -> list[list[LogProbs]]:
    found = ask_once_each(prompts, lambda distinct: model.answer_log_probs(distinct, answers))
    for log_probs in (each for own in found for each in own if each is not None):
        if len(log_probs) != len(answers):
            raise UsageError(
                f"answer_log_probs() gave {len(log_probs)} log-probabilities for the "
                f"{len(answers)} answers {', '.join(answers)}. Return one for each, in that order."
            )
    return found


def answer_details(answers: Sequence[LogProbs]) -> dict[str, Any]:
    held = [math.exp(min(0.0, value)) for own in answers if own is not None for value in own]
    details: dict[str, Any] = {"answer_share": float(f"{sum(held) / len(answers):.2g}")}
    return details | ({"unreadable": True} if any(own is None for own in answers) else {})


def as_matrix(example: Example, cells: Sequence[float]) -> Matrix:
    """Fold scores given image by image, then caption by caption."""
    values = map(float, cells)
    return tuple(tuple(islice(values, len(example.captions))) for _ in example.images)


def tied(example: Example) -> Matrix:
    return tuple((0.0,) * len(example.captions) for _ in example.images)
