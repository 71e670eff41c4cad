"""`yes`: log P(Yes) to a question about one caption."""

from collections.abc import Sequence
from itertools import product, starmap

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import AnsweringModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.scoring.scorer import (
    LogProbs,
    Score,
    Setup,
    answer_details,
    as_matrix,
    ask_log_probs,
    tied,
)


class Yes:
    name = "yes"
    needs = AnsweringModel
    guessing = "ranking"
    version = "1"

    def __init__(self, setup: Setup) -> None:
        self._templates = setup.templates

    def prompts(self, example: Example) -> list[Prompt]:
        ask = self._templates.of(example).yes_no
        return list(starmap(ask, product(example.images, example.captions)))

    def score(self, model: AnsweringModel, examples: Sequence[Example]) -> list[Score]:
        # Asking for No too lets a server's confident "No" count as readable.
        answers = ask_log_probs(model, list(map(self.prompts, examples)), ("Yes", "No"))
        return list(map(_combine, examples, answers))


def _combine(example: Example, answers: Sequence[LogProbs]) -> Score:
    cells = [answer[0] for answer in answers if answer is not None]
    matrix = as_matrix(example, cells) if len(cells) == len(answers) else tied(example)
    return Score(matrix, answer_details(answers))


SCORER = Yes
