"""`likelihood`: the caption's mean token log-probability given the image."""

from collections.abc import Sequence
from itertools import product

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import LikelihoodModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.scoring.scorer import Score, Setup, as_matrix, ask_once_each


class Likelihood:
    name = "likelihood"
    needs = LikelihoodModel
    version = "1"
    guessing = "ranking"

    def __init__(self, setup: Setup) -> None:
        self._templates = setup.templates

    def prompts(self, example: Example) -> list[Prompt]:
        return [self._templates.of(example).describe(image) for image in example.images]

    def score(self, model: LikelihoodModel, examples: Sequence[Example]) -> list[Score]:
        log_probs = ask_once_each(
            [list(product(self.prompts(example), example.captions)) for example in examples],
            lambda pairs: model.reply_log_probs(
                [prompt for prompt, _ in pairs], [caption for _, caption in pairs]
            ),
        )
        return [Score(matrix) for matrix in map(as_matrix, examples, log_probs)]


SCORER = Likelihood
