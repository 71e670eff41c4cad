"""What collection settled, as the controller needs to know it."""

from dataclasses import dataclass

from pytest_vlmcomp.runs.tasks import Offer

RowKey = tuple[str, int]
"""A task's key and the index of one of its examples."""


@dataclass(frozen=True)
class Selection:
    offers: tuple[Offer, ...] = ()
    named: frozenset[str] = frozenset()
    """The benchmarks that the collected files name, whether selected or not."""
    rows: tuple[RowKey | None, ...] = ()
    """For each test item, in order. None for an ordinary test."""
    unit_sizes: tuple[int, ...] = ()
    """How many consecutive items each unit holds."""
    error: str | None = None
