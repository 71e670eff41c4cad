"""`choice`: the log-odds of A against B."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import AnsweringModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.asking import as_matrix, ask_once_each, tied
from pytest_vlmcomp.scoring.meetings import meetings_of, order_details, rival_values
from pytest_vlmcomp.scoring.score import Guessing, Score


@dataclass(frozen=True)
class Choice:
    templates: Templates
    one_order_seed: int | None = None

    name = "choice"
    needs = AnsweringModel

    @property
    def guessing(self) -> Guessing:
        return "pairwise"

    @property
    def version(self) -> str:
        return f"1, order seed {self.one_order_seed}"

    def prompts(self, example: Example) -> list[Prompt]:
        meetings = meetings_of(example, self.one_order_seed)
        return [meeting.prompt(example, self.templates) for meeting in meetings]

    def score(self, model: AnsweringModel, examples: Sequence[Example]) -> list[Score]:
        answers = ask_once_each(
            [self.prompts(example) for example in examples],
            lambda prompts: model.answer_log_probs(prompts, ("A", "B")),
        )
        return list(map(self._combine, examples, answers))

    def _combine(self, example: Example, answers: Sequence[Sequence[float] | None]) -> Score:
        meetings = meetings_of(example, self.one_order_seed)
        odds = [
            0.0 if answer is None else float(answer[1] - answer[0]) * (1 if met.true_first else -1)
            for met, answer in zip(meetings, answers, strict=True)
        ]
        details = order_details(meetings, odds) if self.one_order_seed is None else {}
        if any(answer is None for answer in answers):
            return Score(tied(example), details | {"unreadable": True})
        cells = [sum(values) / len(values) for values in rival_values(example, meetings, odds)]
        return Score(as_matrix(example, cells), details)
