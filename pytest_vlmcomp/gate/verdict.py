"""The gate's verdicts, and verdicts.json, which keeps them beside a run's results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from pytest_vlmcomp.files.storage import write_text
from pytest_vlmcomp.results.versioned import read_versioned, reading

FORMAT = 1
VERDICTS = "verdicts.json"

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
    worst: float | None = None
    """One-sided 95% bound on new minus old."""
    margins_before: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The record's margins by subset and id, in its scorer's units. A bundle is under its worst
    row of today. Empty for a pooled total, and for a record without margins."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """One test result."""

    name: str
    """A metric, or `baseline` where the verdict is about the baseline as a whole."""
    status: Status
    reason: str
    """A word or two for a table cell: `below threshold`, `partial`."""
    message: str
    """Starts with the name. The first line is the answer, and stands alone."""
    threshold: float | None = None
    recorded: float | None = None
    change: Change | None = None
    tolerance: float | None = None
    """The drop, in points, that the paired test allows. None under `no_worse_than`."""
    no_worse_than: float | None = None
    """The loss, in points, that had to be ruled out."""
    assumption: str | None = None
    """What a proof takes on trust, as a sentence. It is also the message's last line."""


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
    record_made: str | None = None
    """Of which model, when and where: `siglip, 2026-03-01, commit 1a2b3c4`."""

    @property
    def failed(self) -> bool:
        return any(verdict.status == "failed" for verdict in self.verdicts)

    def with_verdict(self, verdict: Verdict) -> "Judgement":
        return replace(self, verdicts=(*self.verdicts, verdict))


def write_judgements(judgements: Sequence[Judgement], folder: Path) -> None:
    entries = TypeAdapter(tuple[Judgement, ...]).dump_python(tuple(judgements))
    write_text(folder / VERDICTS, json.dumps({"format": FORMAT, "judgements": entries}) + "\n")


def read_judgements(folder: Path) -> tuple[Judgement, ...]:
    path = folder / VERDICTS
    if not path.exists():
        return ()
    with reading(path, "Delete it, or run the evaluation again."):
        entries = read_versioned(path, FORMAT)["judgements"]
        return TypeAdapter(tuple[Judgement, ...]).validate_python(entries)
