"""One example's scores, and whether they are right."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.scoring.score import Matrix


@dataclass(frozen=True, slots=True)
class Outcome:
    example: Example
    scores: Matrix | None
    """One row per image and one column per caption, or None if it could not be scored."""
    error: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    content: str = ""
    """Hex digest of the captions, group, crops and image bytes. Empty if an image is missing."""
    cached: bool = False
    ties_win: bool = False
    blind_scores: Matrix | None = None
    """The scores with a blank image, under `--vlm-blind`."""

    @property
    def is_scored(self) -> bool:
        return self.scores is not None

    @property
    def text_correct(self) -> bool:
        """Each image scores its own caption above every other."""
        return self.scores is not None and all(
            row[own] > score or (self.ties_win and row[own] == score)
            for own, row in enumerate(self.scores)
            for other, score in enumerate(row)
            if other != own
        )

    @property
    def image_correct(self) -> bool:
        """Each caption that has an image scores it above every other."""
        return self.scores is not None and all(
            self.scores[own][own] > row[own]
            for own in range(len(self.scores))
            for other, row in enumerate(self.scores)
            if other != own
        )

    @property
    def correct(self) -> bool:
        """With several images, this is the group score."""
        return self.text_correct and self.image_correct
