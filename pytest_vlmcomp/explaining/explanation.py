"""What `explain` found, and how it reads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cause:
    name: str
    """A module's path, or a fault in the input such as `bgr`."""
    share: float
    """How much of the change in scores it accounts for, from 0 to 1."""
    fix: str


@dataclass(frozen=True)
class Explanation:
    causes: tuple[Cause, ...]
    """The likeliest first."""
    change: float
    """The root mean square change in scores, over the standard deviation of the base's."""
    summary: str
    differences: tuple[str, ...]
    """What differs in the two models' settings and weights, whether it matters or not."""

    def __str__(self) -> str:
        listed = "".join(f"\n  {difference}" for difference in self.differences)
        fixes = "".join(
            f"\n  {cause.fix}: it accounts for {cause.share:.0%} of the change."
            for cause in self.causes
        )
        return (f"What differs:{listed}\n\n" if listed else "") + self.summary + fixes
