"""What a model that guesses would score."""

import math

from pytest_vlmcomp.results.names import Part
from pytest_vlmcomp.scoring.score import Guessing


def chance_of(guessing: Guessing, part: Part, images: int, captions: int) -> float:
    """The probability that one row is right."""
    if guessing == "pairwise":
        return 0.5 ** (images * (captions - 1))
    if guessing == "both-orders":
        return 0.25 ** (images * (captions - 1))
    if guessing == "yes-no":
        return 0.5 ** (images * captions)
    if part == "text":
        return (1 / captions) ** images
    if part == "image":
        return (1 / images) ** images
    # Given the order of the true pairs' scores, the k-th lowest must be the highest of itself
    # and all that has to lie below it. For 2 x 2 that makes 2 / (3 * 4).
    rivals = (k * (captions + images - k) for k in range(1, images + 1))
    return math.factorial(images) / math.prod(rivals)
