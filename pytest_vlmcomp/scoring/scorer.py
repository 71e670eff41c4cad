"""What a scorer is given and returns, and how it asks a model."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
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
    """The settings that a scorer is built with."""

    templates: Templates
    several_images: bool = False
    seed: int = 0


class Scorer(Protocol):
    """A class that is called with a `Setup`. A module of this folder lists its own in `SCORERS`."""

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
    questions: Iterable[Iterable[Question]], ask: Callable[[list[Question]], Sequence[Answer]]
) -> list[list[Answer]]:
    """Answer each example's questions. Equal questions are asked once, so they tie exactly."""
    places: dict[Question, int] = {}
    asked = [[places.setdefault(question, len(places)) for question in own] for own in questions]
    answers = ask(list(places))
    if len(answers) != len(places):
        raise UsageError(f"The model gave {len(answers)} answers to {len(places)} prompts.")
    return [[answers[place] for place in own] for own in asked]


def score_answers(
    model: AnsweringModel,
    examples: Sequence[Example],
    prompts_of: Callable[[Example], list[Prompt]],
    answers: tuple[str, str],
    combine: Callable[[Example, list[Sequence[float]]], Score],
) -> list[Score]:
    """Score by the log-probabilities of two answers. One unreadable prompt ties its whole row."""
    found = ask_once_each(map(prompts_of, examples), lambda p: model.answer_log_probs(p, answers))
    scores = []
    for example, log_probs in zip(examples, found, strict=True):
        readable = [pair for pair in log_probs if pair is not None]
        if counts := {len(pair) for pair in readable} - {2}:
            raise UsageError(
                f"answer_log_probs() gave {min(counts)} log-probabilities for the 2 answers "
                f"{', '.join(answers)}. Return one for each, in that order."
            )
        score = combine(example, [(0.0, 0.0) if pair is None else pair for pair in log_probs])
        held = sum(math.exp(min(0.0, value)) for pair in readable for value in pair)
        matrix = score.matrix
        details = {**score.details, "answer_share": float(f"{held / len(log_probs):.2g}")}
        if len(readable) < len(log_probs):
            matrix, details["unreadable"] = as_matrix(example, repeat(0.0)), True
        scores.append(Score(matrix, details))
    return scores


def as_matrix(example: Example, cells: Iterable[float]) -> Matrix:
    """Fold scores into a matrix. They come image by image, and within that caption by caption."""
    values = map(float, cells)
    return tuple(tuple(islice(values, len(example.captions))) for _ in example.images)
