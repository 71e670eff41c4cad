"""What the controller and its workers tell each other: in a private folder, and on reports."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.runs.evaluator import ScoringStats
from pytest_vlmcomp.runs.tasks import Plan, Row
from pytest_vlmcomp.stopping.order import DrawOrder

RowKey = tuple[str, int]
"""A task's key and the index of one of its examples."""


@dataclass(frozen=True)
class Selection:
    plans: tuple[Plan, ...] = ()
    named: frozenset[str] = frozenset()
    """The benchmarks that the collected files name, whether selected or not."""
    unasked: frozenset[str] = frozenset()
    """Those of them that the command line leaves out."""
    has_skipped_file: bool = False
    has_only_eval_files: bool = True
    """Each file that was given by its path names a benchmark."""
    rows: tuple[RowKey | None, ...] = ()
    """For each test item, in order. None for an ordinary test."""
    unit_sizes: tuple[int, ...] = ()
    """How many consecutive items each unit holds."""
    orders: Mapping[str, DrawOrder] = field(default_factory=dict)
    """Of the plans that may stop early, by their keys."""
    error: str | None = None


ATTRIBUTE = "vlmcomp"
_values_of = attrgetter(*(each.name for each in fields(Outcome)[1:]))  # All but the example.


@dataclass
class ItemResult:
    """What an item's report carries to the controller. xdist can send only built-in types."""

    task: str
    index: int
    outcome: tuple[Any, ...] | None = None
    stats: list[dict[str, Any]] = field(default_factory=list)
    shown: str | None = None
    fatal: str | None = None
    """Why the run must stop."""
    is_usage_error: bool = False

    def pack(self, outcome: Outcome) -> None:
        self.outcome = _values_of(outcome)

    def add_stats(self, stats: ScoringStats) -> None:
        self.stats.append(asdict(stats))

    def unpack(self, row: Row) -> Outcome | None:
        if self.outcome is None:
            return None
        return Outcome(row.example, *self.outcome)


Value = TypeVar("Value")


class Exchange:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, name: str, value: object) -> None:
        draft = self._path(name).with_suffix(".draft")
        draft.write_bytes(pickle.dumps(value))
        draft.replace(self._path(name))

    def read(self, name: str) -> Any:
        return pickle.loads(self._path(name).read_bytes())

    def has(self, name: str) -> bool:
        return self._path(name).exists()

    def once(self, name: str, make: Callable[[], Value]) -> Value:
        """The first process to ask makes the value. The others wait, and read it."""
        with FileLock(self._path(name).with_suffix(".lock")):
            if self.has(name):
                value: Value = self.read(name)
            else:
                value = make()
                self.write(name, value)
        return value

    def _path(self, name: str) -> Path:
        return self.folder / digest_of(name)[:16]
