"""The contrastive scorer: the cosine of a picture's and a caption's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.models.protocols import ContrastiveModel
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.scoring.scorer import Score, Setup, as_matrix


def score_cosine(model: object, examples: Sequence[Example]) -> list[Score]:
    """Raises PictureError for a broken image. `model` is any ContrastiveModel."""
    from pytest_vlmcomp.models.contrastive.embedder import embedder_of

    found = embedder_of(model).embed(
        (picture for example in examples for picture in example.images),
        (caption for example in examples for caption in example.captions),
    )
    widths = {len(vector) for vector in (*found.pictures.values(), *found.captions.values())}
    if len(widths) > 1:
        raise UsageError(f"The model's embeddings differ in length: {sorted(widths)}.")
    scores = []
    for example in examples:
        # Cell by cell, because a matrix product can round two equal columns differently.
        pairs = product(example.images, example.captions)
        cosines = [(found.pictures[image] * found.captions[text]).sum() for image, text in pairs]
        truncated = sum(caption in found.truncated for caption in example.captions)
        scores.append(
            Score(as_matrix(example, cosines), {"truncated": truncated} if truncated else {})
        )
    return scores


@dataclass(frozen=True)
class Cosine:
    setup: Setup
    name = "cosine"
    needs = ContrastiveModel
    guessing = "ranking"
    version = "1"
    score = staticmethod(score_cosine)

    def prompts(self, example: Example) -> list[Prompt]:
        return []


SCORERS = [Cosine]
