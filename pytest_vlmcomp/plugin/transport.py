"""What an item's report carries to the controller. xdist can send only built-in types."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.runs.evaluator import Effort
from pytest_vlmcomp.runs.tasks import Row

ATTRIBUTE = "vlmcomp"
_FIELDS = ("scores", "error", "details", "content", "cached", "ties_win", "blind_scores")


@dataclass
class Parcel:
    task: str
    index: int
    outcome: tuple[Any, ...] | None = None
    efforts: list[dict[str, Any]] = field(default_factory=list)
    shown: str | None = None
    fatal: str | None = None
    """Why the run must stop."""
    is_usage_error: bool = False

    def pack(self, outcome: Outcome) -> None:
        self.outcome = tuple(getattr(outcome, name) for name in _FIELDS)

    def add_effort(self, effort: Effort) -> None:
        self.efforts.append(asdict(effort))

    def unpack(self, row: Row) -> Outcome | None:
        if self.outcome is None:
            return None
        return Outcome(row.example, **dict(zip(_FIELDS, self.outcome, strict=True)))
