"""Which scorer a subset gets."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_vlmcomp.errors import unknown_name
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import ContrastiveModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.prompting.templates import Templates
from pytest_vlmcomp.scoring.choice import Choice
from pytest_vlmcomp.scoring.generate import Generate
from pytest_vlmcomp.scoring.likelihood import Likelihood
from pytest_vlmcomp.scoring.mean_yes_logit import MeanYesLogit
from pytest_vlmcomp.scoring.score import Guessing, Score
from pytest_vlmcomp.scoring.scorer import Scorer
from pytest_vlmcomp.scoring.yes import Yes

GENERATIVE_SCORERS = (Choice.name, Yes.name, Generate.name, MeanYesLogit.name, Likelihood.name)


@dataclass(frozen=True)
class Cosine:
    name = "cosine"
    needs = ContrastiveModel
    version = "1"

    @property
    def guessing(self) -> Guessing:
        return "ranking"

    def prompts(self, example: Example) -> list[Prompt]:
        return []

    def score(self, model: ContrastiveModel, examples: Sequence[Example]) -> list[Score]:
        from pytest_vlmcomp.scoring.cosine import score_cosine

        return score_cosine(model, examples)


def generative_scorer(
    name: str | None, templates: Templates, *, several_images: bool, seed: int
) -> Scorer:
    if name is None and templates.paper:
        name = MeanYesLogit.name if several_images else Generate.name
    elif name is None:
        name = Yes.name if several_images else Choice.name
    order_seed = seed if templates.paper else None
    scorers: tuple[Scorer, ...] = (
        Choice(templates, order_seed),
        Yes(templates),
        Generate(templates, several_images, None if several_images else order_seed),
        MeanYesLogit(templates),
        Likelihood(templates),
    )
    for scorer in scorers:
        if scorer.name == name:
            return scorer
    raise unknown_name("scorer", name, GENERATIVE_SCORERS)
