"""`generate`: let the model reply, then read A or B, or Yes or No for several images."""

from collections.abc import Sequence
from itertools import product, starmap
from typing import Any

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import GeneratingModel
from pytest_vlmcomp.prompting.prompt import Prompt, Reply
from pytest_vlmcomp.prompting.replies import read_exact_letter, read_letter, read_yes_no
from pytest_vlmcomp.scoring.ab_questions import ab_questions, matrix_of, order_details
from pytest_vlmcomp.scoring.scorer import Score, Setup, as_matrix, ask_once_each

# The paper's budgets: its few-shot prompts ask for reasoning first.
ZERO_SHOT_TOKENS = 35
FEW_SHOT_TOKENS = 500


class Generate:
    name = "generate"
    needs = GeneratingModel

    def __init__(self, setup: Setup) -> None:
        self._templates, self._several_images = setup.templates, setup.several_images
        self._order_seed = None if setup.several_images else setup.one_order_seed
        self.version = f"2, order seed {self._order_seed}"
        by_letter = "both-orders" if self._order_seed is None else "pairwise"
        self.guessing = "yes-no" if setup.several_images else by_letter

    def prompts(self, example: Example) -> list[Prompt]:
        if self._several_images:
            match = self._templates.of(example).match
            return list(starmap(match, product(example.images, example.captions)))
        questions = ab_questions(example, self._order_seed)
        return [question.prompt(example, self._templates) for question in questions]

    def score(self, model: GeneratingModel, examples: Sequence[Example]) -> list[Score]:
        budget = FEW_SHOT_TOKENS if self._templates.shots else ZERO_SHOT_TOKENS
        replies = ask_once_each(
            [self.prompts(example) for example in examples],
            lambda prompts: [
                Reply(reply) if isinstance(reply, str) else reply
                for reply in model.generate(prompts, budget)
            ],
        )
        return list(
            map(_from_yes_no if self._several_images else self._from_letters, examples, replies)
        )

    def _from_letters(self, example: Example, replies: Sequence[Reply]) -> Score:
        questions = ab_questions(example, self._order_seed)
        letters = [
            read_exact_letter(reply)
            if self._templates.paper
            else read_letter(reply, question.captions(example))
            for question, reply in zip(questions, replies, strict=True)
        ]
        votes = [
            -1.0 if letter == ("A" if question.true_first else "B") else 1.0
            for question, letter in zip(questions, letters, strict=True)
        ]
        # One right order and one wrong make 0, a tie.
        matrix = matrix_of(example, questions, votes)
        orders = order_details(questions, votes) if self._order_seed is None else {}
        return Score(matrix, orders | _details(replies, letters))


def _from_yes_no(example: Example, replies: Sequence[Reply]) -> Score:
    answers = list(map(read_yes_no, replies))
    places = product(range(len(example.images)), range(len(example.captions)))
    # An unreadable reply gets the wrong answer for its cell.
    cells = [
        not example.shape.is_true(image, caption) if answer is None else answer
        for (image, caption), answer in zip(places, answers, strict=True)
    ]
    return Score(as_matrix(example, cells), _details(replies, answers))


def _details(replies: Sequence[Reply], answers: Sequence[object]) -> dict[str, Any]:
    details: dict[str, Any] = {"replies": [reply.text for reply in replies]}
    if None in answers:
        details["unreadable"] = True
    return details


SCORER = Generate
