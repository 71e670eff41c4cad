"""`mean-yes-logit`: the Yes logit averaged over the prompt (the paper's Appendix D.2)."""

from collections.abc import Sequence
from itertools import product, starmap

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import LogitModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.scoring.scorer import Score, Setup, as_matrix, ask_once_each


class MeanYesLogit:
    name = "mean-yes-logit"
    needs = LogitModel
    version = "1"
    guessing = "ranking"

    def __init__(self, setup: Setup) -> None:
        self._templates = setup.templates

    def prompts(self, example: Example) -> list[Prompt]:
        match = self._templates.of(example).match
        return list(starmap(match, product(example.images, example.captions)))

    def score(self, model: LogitModel, examples: Sequence[Example]) -> list[Score]:
        # The paper's code reads token 22483 of Llama 2, which is the upper-case word.
        word = "YES" if self._templates.paper else "Yes"
        logits = ask_once_each(
            [self.prompts(example) for example in examples],
            lambda prompts: model.mean_logits(prompts, word),
        )
        return [Score(matrix) for matrix in map(as_matrix, examples, logits)]


SCORER = MeanYesLogit
