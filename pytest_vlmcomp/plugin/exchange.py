"""What the controller and its workers tell each other: in a private folder, and on reports."""

import pickle
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
from filelock import FileLock

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.storage import write_bytes
from pytest_vlmcomp.runs.tasks import Plan, Row
from pytest_vlmcomp.stopping.order import DrawOrder

POSITION = pytest.StashKey[int]()
"""An example's item has this index in `Selection.rows`. It is the same in every process."""
RESULT = "vlmcomp"
"""The attribute of a report that holds the fields of an ItemResult."""


@dataclass
class Selection:
    """What collection found."""

    plans: list[Plan] = field(default_factory=list)
    named: set[str] = field(default_factory=set)
    """The benchmarks that the collected tests name, whether they run or not."""
    left_out: tuple[str, ...] = ()
    """The benchmarks that the command line leaves out on purpose."""
    rows: list[Row | None] = field(default_factory=list)
    """For each test item, in order. None for an ordinary test."""
    unit_ends: list[int] = field(default_factory=list)
    """The position after each unit's last item. An ordinary test is a unit of its own."""
    orders: dict[Plan, DrawOrder] = field(default_factory=dict)
    """Of the plans that may stop early."""
    error: str | None = None

    def unit_end(self, position: int) -> int:
        return self.unit_ends[bisect_right(self.unit_ends, position)]


@dataclass
class ItemResult:
    """What an item's report carries to the controller. xdist can send only built-in types."""

    position: int
    outcome: tuple[Any, ...] | None = None
    stats: list[dict[str, Any]] = field(default_factory=list)
    shown: str | None = None
    fatal: str | None = None
    """Why the run must stop."""
    is_usage_error: bool = False


@dataclass(frozen=True)
class Exchange:
    folder: Path

    def write(self, name: str, value: object) -> None:
        write_bytes(self.folder / name, pickle.dumps(value))

    def read(self, name: str) -> Any:
        return pickle.loads((self.folder / name).read_bytes())

    def once(self, name: str, make: Callable[[], object]) -> Any:
        """The first process to ask makes the value. The others wait, and get it or its error."""
        with FileLock(self.folder / f"{name}.lock"):
            if (self.folder / name).exists():
                value = self.read(name)
            else:
                try:
                    value = make()
                except VlmcompError as error:
                    value = UsageError(str(error))
                self.write(name, value)
        if isinstance(value, UsageError):
            raise value
        return value
