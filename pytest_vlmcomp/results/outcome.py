"""One example's scores, and whether they are right."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.measure import Across, contests
from pytest_vlmcomp.scoring.scorer import Matrix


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
    image_digests: tuple[str, ...] = ()
    """A short digest of each image's bytes, so that copies of a photo count as one image."""
    draws: tuple[int, int] | None = None
    """In a run that stopped early: how often its image was drawn, and how many rows that has."""

    @property
    def image_keys(self) -> tuple[str, ...]:
        """A key for each image. Copies of one file have the same key."""
        return self.image_digests or tuple([image.name for image in self.example.images])

    @property
    def is_scored(self) -> bool:
        return self.scores is not None

    def margin(self, across: Across = "both") -> float:
        """The smallest lead of a true cell over a false one that it must beat."""
        if (scores := self.scores) is None:
            return -math.inf
        pairs = contests(self.example.shape, across)
        return min([scores[i][c] - scores[j][d] for (i, c), (j, d) in pairs], default=math.inf)

    def is_right(self, across: Across = "both") -> bool:
        margin = self.margin(across)
        return margin > 0 or (self.ties_win and margin == 0)

    @property
    def text_correct(self) -> bool:
        """Each image scores its own captions above every other."""
        return self.is_right("captions")

    @property
    def image_correct(self) -> bool:
        """Each caption that has an image scores it above every other."""
        return self.is_right("images")

    @property
    def correct(self) -> bool:
        """With several images, this is the group score."""
        return self.is_right()
