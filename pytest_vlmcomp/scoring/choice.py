"""`choice`: the log-odds of A against B."""

from collections.abc import Sequence

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import AnsweringModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.scoring.ab_questions import ab_questions, matrix_of, order_details
from pytest_vlmcomp.scoring.scorer import (
    LogProbs,
    Score,
    Setup,
    answer_details,
    ask_log_probs,
    tied,
)


class Choice:
    name = "choice"
    needs = AnsweringModel
    guessing = "pairwise"

    def __init__(self, setup: Setup) -> None:
        self._templates, self._order_seed = setup.templates, setup.one_order_seed
        self.version = f"1, order seed {self._order_seed}"

    def prompts(self, example: Example) -> list[Prompt]:
        questions = ab_questions(example, self._order_seed)
        return [question.prompt(example, self._templates) for question in questions]

    def score(self, model: AnsweringModel, examples: Sequence[Example]) -> list[Score]:
        answers = ask_log_probs(model, list(map(self.prompts, examples)), ("A", "B"))
        return list(map(self._combine, examples, answers))

    def _combine(self, example: Example, answers: Sequence[LogProbs]) -> Score:
        questions = ab_questions(example, self._order_seed)
        odds = []
        for question, answer in zip(questions, answers, strict=True):
            a, b = (0.0, 0.0) if answer is None else answer
            odds.append(float(b - a if question.true_first else a - b))
        details = order_details(questions, odds) if self._order_seed is None else {}
        details |= answer_details(answers)
        matrix = tied(example) if "unreadable" in details else matrix_of(example, questions, odds)
        return Score(matrix, details)


SCORER = Choice
