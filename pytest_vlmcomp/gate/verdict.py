"""The gate's verdicts, and verdicts.json, which keeps them beside a run's results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pytest_vlmcomp.files.storage import write_text
from pytest_vlmcomp.results.versioned import fields_of, parse, read_versioned, reading

FORMAT = 2
VERDICTS = "verdicts.json"
UNSCORED = "unscored"
"""The cause of a failure for examples that could not be scored."""

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class Change:
    """A metric against its base on the same rows, in percentage points."""

    old: float
    new: float
    interval: tuple[float, float]
    """New minus old, at worst and at best. Each end is a one-sided 95% bound."""
    p_value: float
    """Of a drop."""
    broken: tuple[tuple[str, str], ...]
    """Subset and id of each example that was right and is wrong."""
    fixed: tuple[tuple[str, str], ...]
    p_gain: float = 1.0
    cases: int = 0
    margins_before: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The base's margins by subset and id, in its scorer's units. A bundle is listed under its
    worst row in the candidate. Empty for a pooled total, and for a record without margins."""

    @property
    def worst(self) -> float:
        return self.interval[0]


@dataclass(frozen=True, slots=True)
class Verdict:
    """One test result."""

    name: str
    """A metric, or `baseline` where the verdict is about the baseline as a whole."""
    status: Status
    reason: str
    """A word or two for a table cell, such as `no worse` or `below threshold`."""
    message: str
    """Starts with the name. The first line is the answer, and stands alone."""
    threshold: float | None = None
    recorded: float | None = None
    change: Change | None = None
    no_worse_than: float | None = None
    """The loss, in points, that had to be ruled out."""
    assumption: str | None = None
    """What a proof takes on trust, as a sentence. It is also the message's last line."""
    cause: str = ""
    """Equal for verdicts that one fix would settle, although their messages differ in detail."""


@dataclass(frozen=True, slots=True)
class Judgement:
    """The verdicts on one model in one mode."""

    model: str
    mode: str
    baseline: str
    verdicts: tuple[Verdict, ...]
    notes: tuple[str, ...] = ()
    """What was left out, and how the models differ."""
    warnings: tuple[str, ...] = ()
    record_made: str | None = None
    """Of which model, when and where: `siglip, 2026-03-01, commit 1a2b3c4`."""
    base_spec: str | None = None
    """What `--model` was given for the base, where that is known."""

    @property
    def failed(self) -> bool:
        return any(verdict.status == "failed" for verdict in self.verdicts)

    def with_verdict(self, verdict: Verdict) -> "Judgement":
        return replace(self, verdicts=(*self.verdicts, verdict))


def failure(name: str, reason: str, text: str, cause: str = "") -> Verdict:
    return Verdict(name, "failed", reason, f"{name}: {text}", cause=cause)


def write_judgements(judgements: Sequence[Judgement], folder: Path) -> None:
    entries = list(map(fields_of, judgements))
    for verdict in (verdict for entry in entries for verdict in entry["verdicts"]):
        if change := verdict["change"]:
            change["worst"] = change["interval"][0]
    write_text(folder / VERDICTS, json.dumps({"format": FORMAT, "judgements": entries}) + "\n")


def read_judgements(folder: Path) -> tuple[Judgement, ...]:
    path = folder / VERDICTS
    if not path.exists():
        return ()
    with reading(path, "Delete it, or run the evaluation again."):
        entries = read_versioned(path, FORMAT)["judgements"]
        for verdict in (verdict for entry in entries for verdict in entry["verdicts"]):
            # Format 1 had a status that passed with a warning, and a bound apart from its interval.
            if verdict["status"] == "inconclusive":
                verdict["status"] = "passed"
            if (change := verdict["change"]) and change.get("worst") is not None:
                change["interval"][0] = change["worst"]
        return parse(tuple[Judgement, ...], entries)
