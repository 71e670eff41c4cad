"""What a scorer returns for one example."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Matrix = tuple[tuple[float, ...], ...]

Guessing = Literal["ranking", "pairwise", "both-orders", "yes-no"]
"""What a coin decides when a model guesses, which sets the chance level.

ranking: the order of all the scores. pairwise: each meeting of a true and a false caption.
both-orders: each meeting in each caption order. yes-no: each cell of the matrix.
"""


@dataclass(frozen=True, slots=True)
class Score:
    matrix: Matrix
    """One row per image and one column per caption. Higher is better."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """For people, in JSON types. Reports know these keys:

    `true_first`, `true_second`: whether every answer was right in that caption order.
    `replies`: the generated texts. `unreadable`: an answer could not be read.
    `truncated`: how many captions were cut at the context length.
    """
