"""What must beat what for an example to be right. Metrics, the gate and reports see only this."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

Across = Literal["captions", "images", "both"]
Cell = tuple[int, int]
"""An image and a caption: one place in a score matrix."""


class Shape(NamedTuple):
    images: int
    captions: int
    true_captions: int = 1
    """Of the first image. Each later image has the next caption, if there is one."""

    def is_true(self, image: int, caption: int) -> bool:
        return image == max(0, caption - self.true_captions + 1)


@dataclass(frozen=True, slots=True)
class Measure:
    name: str
    """The metric's name after `benchmark/`."""
    across: Across = "both"
    """`captions`: each image must prefer its true captions to the rest. `images`: each true
    caption must prefer its image."""
    bundle: int | None = None
    """Rows that share this entry of `Example.bundles` count as right only together."""
    tag: str | None = None
    """Only the rows with this tag."""

    @property
    def is_main(self) -> bool:
        """True if it uses every comparison of every row. A benchmark's total pools these."""
        return (self.across, self.bundle, self.tag) == ("both", None, None)


def usual_measures(subset: str, shape: Shape, prefix: str = "") -> tuple[Measure, ...]:
    """One measure named after the subset, or Winoground's three for rows of image pairs."""
    if shape.images == 1 or shape.captions == shape.true_captions:
        return (Measure(subset),)
    return (
        Measure(f"{prefix}text", "captions"),
        Measure(f"{prefix}image", "images"),
        Measure(f"{prefix}group"),
    )


@cache
def contests(shape: Shape, across: Across) -> tuple[tuple[Cell, Cell], ...]:
    """Each true cell with each false one that it must beat."""
    cells = [(i, c) for i in range(shape.images) for c in range(shape.captions)]
    return tuple(
        (winner, loser)
        for winner in cells
        if shape.is_true(*winner)
        for loser in cells
        if not shape.is_true(*loser)
        and (
            (across != "images" and loser[0] == winner[0])
            or (across != "captions" and loser[1] == winner[1])
        )
    )
