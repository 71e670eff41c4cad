"""`mean-yes-logit`: the Yes logit averaged over the prompt (the paper's Appendix D.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import LogitModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.asking import as_matrix, ask_once_each
from pytest_vlmcomp.scoring.score import Guessing, Score


@dataclass(frozen=True)
class MeanYesLogit:
    templates: Templates

    name = "mean-yes-logit"
    needs = LogitModel
    version = "1"

    @property
    def guessing(self) -> Guessing:
        return "ranking"

    def prompts(self, example: Example) -> list[Prompt]:
        return list(starmap(self.templates.match, product(example.images, example.captions)))

    def score(self, model: LogitModel, examples: Sequence[Example]) -> list[Score]:
        # The paper's code reads token 22483 of Llama 2, which is the upper-case word.
        word = "YES" if self.templates.paper else "Yes"
        logits = ask_once_each(
            [self.prompts(example) for example in examples],
            lambda prompts: model.mean_logits(prompts, word),
        )
        return [Score(matrix) for matrix in map(as_matrix, examples, logits)]
