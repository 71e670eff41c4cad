"""Lists, figures and paths in messages."""

from collections.abc import Sequence
from pathlib import Path


def some(names: Sequence[str], shown: int = 5) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def points(value: float) -> str:
    return f"{value:g} point{'' if value == 1 else 's'}"


def apart(value: float, bound: float) -> str:
    """Two decimals, or as many as it takes not to look equal to the bound."""
    digits = next((n for n in range(2, 9) if round(value, n) != round(bound, n)), 2)
    return f"{value:.{digits}f}"


def seen_from(here: Path, path: Path) -> Path:
    return path.relative_to(here) if path.is_relative_to(here) else path
