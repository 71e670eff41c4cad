"""`generate`: let the model reply, then read A or B, or Yes or No for several images."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap
from typing import Any

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import GeneratingModel
from pytest_vlmcomp.prompting.prompt import Prompt, Reply
from pytest_vlmcomp.prompting.replies import read_exact_letter, read_letter, read_yes_no
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.asking import as_matrix, ask_once_each
from pytest_vlmcomp.scoring.meetings import meetings_of, order_details, rival_values
from pytest_vlmcomp.scoring.score import Guessing, Score

# The paper's budgets: its few-shot prompts ask for reasoning first.
ZERO_SHOT_TOKENS = 35
FEW_SHOT_TOKENS = 500


@dataclass(frozen=True)
class Generate:
    templates: Templates
    several_images: bool
    one_order_seed: int | None = None

    name = "generate"
    needs = GeneratingModel

    @property
    def guessing(self) -> Guessing:
        if self.several_images:
            return "yes-no"
        return "both-orders" if self.one_order_seed is None else "pairwise"

    @property
    def version(self) -> str:
        return f"2, order seed {self.one_order_seed}"

    def prompts(self, example: Example) -> list[Prompt]:
        if self.several_images:
            return list(starmap(self.templates.match, product(example.images, example.captions)))
        meetings = meetings_of(example, self.one_order_seed)
        return [meeting.prompt(example, self.templates) for meeting in meetings]

    def score(self, model: GeneratingModel, examples: Sequence[Example]) -> list[Score]:
        budget = FEW_SHOT_TOKENS if self.templates.shots else ZERO_SHOT_TOKENS
        replies = ask_once_each(
            [self.prompts(example) for example in examples],
            lambda prompts: [
                Reply(reply) if isinstance(reply, str) else reply
                for reply in model.generate(prompts, budget)
            ],
        )
        return list(
            map(_from_yes_no if self.several_images else self._from_letters, examples, replies)
        )

    def _from_letters(self, example: Example, replies: Sequence[Reply]) -> Score:
        meetings = meetings_of(example, self.one_order_seed)
        letters = list(map(read_exact_letter if self.templates.paper else read_letter, replies))
        votes = [
            -1.0 if letter == ("A" if meeting.true_first else "B") else 1.0
            for meeting, letter in zip(meetings, letters, strict=True)
        ]
        # One right order and one wrong make 0, a tie.
        cells = [sum(values) / len(values) for values in rival_values(example, meetings, votes)]
        orders = order_details(meetings, votes) if self.one_order_seed is None else {}
        return Score(as_matrix(example, cells), orders | _details(replies, letters))


def _from_yes_no(example: Example, replies: Sequence[Reply]) -> Score:
    answers = list(map(read_yes_no, replies))
    places = product(range(len(example.images)), range(len(example.captions)))
    # An unreadable reply gets the wrong answer for its cell.
    cells = [
        image != caption if answer is None else answer
        for (image, caption), answer in zip(places, answers, strict=True)
    ]
    return Score(as_matrix(example, cells), _details(replies, answers))


def _details(replies: Sequence[Reply], answers: Sequence[object]) -> dict[str, Any]:
    details: dict[str, Any] = {"replies": [reply.text for reply in replies]}
    if None in answers:
        details["unreadable"] = True
    return details
