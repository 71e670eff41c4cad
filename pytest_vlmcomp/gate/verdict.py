"""What the gate decided."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "inconclusive", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class Change:
    """A metric against its record on the same rows, in percentage points."""

    old: float
    new: float
    interval: tuple[float, float]
    """95% interval of new minus old."""
    p_value: float
    detectable: float | None
    """The smallest drop that this run could have detected, or None if it has too few rows."""
    broken: tuple[tuple[str, str], ...]
    """Subset and id of each example that was right and is wrong."""
    fixed: tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Verdict:
    """One test result."""

    name: str
    """A metric, or `baseline` where the verdict is about the baseline as a whole."""
    status: Status
    reason: str
    """A word or two for a table cell: `below threshold`, `partial`."""
    message: str
    """All that a reader needs, starting with the name. May have several lines."""
    threshold: float | None = None
    recorded: float | None = None
    change: Change | None = None


@dataclass(frozen=True, slots=True)
class Judgement:
    """The verdicts on one model in one mode."""

    model: str
    mode: str
    baseline: str
    verdicts: tuple[Verdict, ...]
    notes: tuple[str, ...] = ()
    """What was left out, how the models differ, how to record a baseline."""
    warnings: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return any(verdict.status == "failed" for verdict in self.verdicts)
