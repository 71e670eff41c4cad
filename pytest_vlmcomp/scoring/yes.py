"""`yes`: log P(Yes) to a question about one caption."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import AnsweringModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.asking import as_matrix, ask_once_each, tied
from pytest_vlmcomp.scoring.score import Guessing, Score


@dataclass(frozen=True)
class Yes:
    templates: Templates

    name = "yes"
    needs = AnsweringModel
    version = "1"

    @property
    def guessing(self) -> Guessing:
        return "ranking"

    def prompts(self, example: Example) -> list[Prompt]:
        return list(starmap(self.templates.yes_no, product(example.images, example.captions)))

    def score(self, model: AnsweringModel, examples: Sequence[Example]) -> list[Score]:
        # Asking for No too lets a server's confident "No" count as readable.
        answers = ask_once_each(
            [self.prompts(example) for example in examples],
            lambda prompts: model.answer_log_probs(prompts, ("Yes", "No")),
        )
        return list(map(_combine, examples, answers))


def _combine(example: Example, answers: Sequence[Sequence[float] | None]) -> Score:
    cells = [answer[0] for answer in answers if answer is not None]
    if len(cells) < len(answers):
        return Score(tied(example), {"unreadable": True})
    return Score(as_matrix(example, cells))
