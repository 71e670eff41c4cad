"""The generative scorers that score each image and caption without showing the other captions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, starmap

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import AnsweringModel, LikelihoodModel, LogitModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.scoring.scorer import Score, Setup, as_matrix, ask_once_each, score_answers


@dataclass(frozen=True)
class Yes:
    """log P(Yes) to a question about one caption."""

    setup: Setup
    name = "yes"
    needs = AnsweringModel
    guessing = "ranking"
    version = "1"

    def prompts(self, example: Example) -> list[Prompt]:
        ask = self.setup.templates.of(example).yes_no
        return list(starmap(ask, product(example.images, example.captions)))

    def score(self, model: AnsweringModel, examples: Sequence[Example]) -> list[Score]:
        def combine(example: Example, log_probs: list[Sequence[float]]) -> Score:
            return Score(as_matrix(example, [yes for yes, _ in log_probs]))

        # Asking for No too lets a server's confident "No" count as readable.
        return score_answers(model, examples, self.prompts, ("Yes", "No"), combine)


@dataclass(frozen=True)
class MeanYesLogit:
    """The Yes logit, averaged over the prompt's positions (the paper's Appendix D.2)."""

    setup: Setup
    name = "mean-yes-logit"
    needs = LogitModel
    guessing = "ranking"
    version = "1"

    def prompts(self, example: Example) -> list[Prompt]:
        ask = self.setup.templates.of(example).match
        return list(starmap(ask, product(example.images, example.captions)))

    def score(self, model: LogitModel, examples: Sequence[Example]) -> list[Score]:
        # The paper's code reads token 22483 of Llama 2, which is the upper-case word.
        word = "YES" if self.setup.templates.paper else "Yes"
        logits = ask_once_each(map(self.prompts, examples), lambda p: model.mean_logits(p, word))
        return [Score(matrix) for matrix in map(as_matrix, examples, logits)]


@dataclass(frozen=True)
class Likelihood:
    """The mean log-probability of the caption's tokens, as a description of the image."""

    setup: Setup
    name = "likelihood"
    needs = LikelihoodModel
    guessing = "ranking"
    version = "1"

    def prompts(self, example: Example) -> list[Prompt]:
        return [self.setup.templates.of(example).describe(image) for image in example.images]

    def score(self, model: LikelihoodModel, examples: Sequence[Example]) -> list[Score]:
        log_probs = ask_once_each(
            (product(self.prompts(example), example.captions) for example in examples),
            lambda pairs: model.reply_log_probs([p for p, _ in pairs], [c for _, c in pairs]),
        )
        return [Score(matrix) for matrix in map(as_matrix, examples, log_probs)]


SCORERS = [Yes, MeanYesLogit, Likelihood]
