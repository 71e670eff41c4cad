"""A reference to a user's own table. Making one reads nothing."""

from dataclasses import dataclass

HUB_SCHEME = "hf:"


@dataclass(frozen=True, slots=True)
class TableRef:
    location: str
    """An absolute path, or `hf:` and the id of a Hub data set."""
    columns: tuple[tuple[str, str], ...] = ()
    """Pairs of our column's name and theirs."""
    split: str | None = None
    revision: str | None = None
    name: str | None = None
    """Names the benchmark in place of the file's or the data set's own name."""
