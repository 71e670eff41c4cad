"""The scorers that ask the model to choose, as A or B, between a true and a false caption."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap

import numpy as np

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.measure import contests
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.models.protocols import AnsweringModel, GeneratingModel
from pytest_vlmcomp.prompting.prompt import Prompt, Reply
from pytest_vlmcomp.prompting.replies import read_exact_letter, read_letter, read_yes_no
from pytest_vlmcomp.scoring.scorer import Score, Setup, as_matrix, ask_once_each, score_answers

# The paper's budgets: its few-shot prompts ask for reasoning first.
ZERO_SHOT_TOKENS = 35
FEW_SHOT_TOKENS = 500


@dataclass(frozen=True, slots=True)
class _Question:
    pair: tuple[int, int, int]
    """The indices of the image, the true caption and the false caption."""
    true_first: bool
    options: tuple[str, str]
    """The captions that are shown as A and as B."""


def _questions(example: Example, seed: int | None) -> list[_Question]:
    """Ask each pair in both orders or, as in the paper, in one order that is drawn from `seed`."""
    questions = []
    for (image, true), (_, false) in contests(example.shape, "captions"):
        texts = example.captions[true], example.captions[false]
        pair = image, true, false
        orders = [_Question(pair, True, texts), _Question(pair, False, texts[::-1])]
        questions += orders if seed is None else [orders[int(digest_of([seed, *texts])[0], 16) % 2]]
    return questions


def _prompts(example: Example, setup: Setup, seed: int | None) -> list[Prompt]:
    ask = setup.templates.of(example).choice
    return [ask(example.images[q.pair[0]], *q.options) for q in _questions(example, seed)]


def _score(example: Example, answers: list[tuple[_Question, float]]) -> Score:
    """Each question comes with its lead: by how much the answer preferred the false caption.

    A pair's leads are averaged over its orders, and a false caption scores its largest. The weakest
    true caption scores 0 and the others more, so that the row's margin is that of its worst pair.
    """
    by_pair, by_cell = defaultdict(list), defaultdict(list)
    for question, lead in answers:
        by_pair[question.pair].append(lead)
    for (image, *captions), leads in by_pair.items():
        for caption in captions:
            by_cell[image, caption].append(sum(leads) / len(leads))
    shape, cells = example.shape, []
    for image in range(shape.images):
        # NumPy's maximum, unlike Python's, keeps a NaN.
        best = [float(np.max(by_cell.get((image, c), 0.0))) for c in range(shape.captions)]
        cells += [max(best) - b if shape.is_true(image, c) else b for c, b in enumerate(best)]
    details = {}
    if len(answers) > len(by_pair):  # Both orders were asked.
        details["true_first"] = all(lead < 0 for q, lead in answers if q.true_first)
        details["true_second"] = all(lead < 0 for q, lead in answers if not q.true_first)
    return Score(as_matrix(example, cells), details)


class Choice:
    """The log-odds of A against B."""

    name = "choice"
    needs = AnsweringModel
    guessing = "pairwise"

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._seed = setup.seed if setup.templates.paper else None
        self.version = f"1, order seed {self._seed}"

    def prompts(self, example: Example) -> list[Prompt]:
        return _prompts(example, self._setup, self._seed)

    def score(self, model: AnsweringModel, examples: Sequence[Example]) -> list[Score]:
        return score_answers(model, examples, self.prompts, ("A", "B"), self._combine)

    def _combine(self, example: Example, log_probs: list[Sequence[float]]) -> Score:
        asked = zip(_questions(example, self._seed), log_probs, strict=True)
        return _score(
            example, [(q, float(b - a if q.true_first else a - b)) for q, (a, b) in asked]
        )


class Generate:
    """Lets the model reply, then reads A or B. With several images, it reads Yes or No."""

    name = "generate"
    needs = GeneratingModel

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._seed = setup.seed if setup.templates.paper and not setup.several_images else None
        self.version = f"2, order seed {self._seed}"
        by_letter = "both-orders" if self._seed is None else "pairwise"
        self.guessing = "yes-no" if setup.several_images else by_letter

    def prompts(self, example: Example) -> list[Prompt]:
        if self._setup.several_images:
            ask = self._setup.templates.of(example).match
            return list(starmap(ask, product(example.images, example.captions)))
        return _prompts(example, self._setup, self._seed)

    def score(self, model: GeneratingModel, examples: Sequence[Example]) -> list[Score]:
        budget = FEW_SHOT_TOKENS if self._setup.templates.shots else ZERO_SHOT_TOKENS

        def ask(prompts: list[Prompt]) -> list[Reply]:
            return [Reply(r) if isinstance(r, str) else r for r in model.generate(prompts, budget)]

        read = _from_yes_no if self._setup.several_images else self._from_letters
        return list(map(read, examples, ask_once_each(map(self.prompts, examples), ask)))

    def _from_letters(self, example: Example, replies: Sequence[Reply]) -> Score:
        questions, paper = _questions(example, self._seed), self._setup.templates.paper
        letters = [
            read_exact_letter(reply) if paper else read_letter(reply, question.options)
            for question, reply in zip(questions, replies, strict=True)
        ]
        # One right order and one wrong average to 0, a tie.
        answers = [
            (question, -1.0 if letter == ("A" if question.true_first else "B") else 1.0)
            for question, letter in zip(questions, letters, strict=True)
        ]
        return _with_replies(_score(example, answers), replies, letters)


def _from_yes_no(example: Example, replies: Sequence[Reply]) -> Score:
    answers = list(map(read_yes_no, replies))
    places = product(range(len(example.images)), range(len(example.captions)))
    # An unreadable reply gets the wrong answer for its cell.
    cells = [
        not example.shape.is_true(*place) if answer is None else answer
        for place, answer in zip(places, answers, strict=True)
    ]
    return _with_replies(Score(as_matrix(example, cells)), replies, answers)


def _with_replies(score: Score, replies: Sequence[Reply], answers: Sequence[object]) -> Score:
    details = {**score.details, "replies": [reply.text for reply in replies]}
    return Score(score.matrix, details | ({"unreadable": True} if None in answers else {}))


SCORERS = [Choice, Generate]
