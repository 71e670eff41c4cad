"""A reference to a user's own table. Making one reads nothing."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from pytest_vlmcomp.errors import UsageError, unknown_name

HUB_SCHEME = "hf:"
_HUB = re.compile(HUB_SCHEME + r"(?P<id>(?:\w[\w.-]*/)?\w[\w.-]*)(?::(?P<config>[^:]+))?")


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

    def hub_parts(self) -> tuple[str, str | None]:
        """The data set's id, and its configuration if the location names one."""
        if not (match := _HUB.fullmatch(self.location)):
            raise UsageError(f"{self.location!r} is not hf:OWNER/NAME or hf:OWNER/NAME:CONFIG.")
        return match["id"], match["config"]

    def choose_split(self, splits: Collection[str]) -> str:
        """The one named, else the only one, else `test`."""
        split = self.split or (next(iter(splits)) if len(splits) == 1 else "test")
        if split in splits:
            return split
        if self.split:
            raise UsageError(f"{self.location}: {unknown_name('split', split, splits)}")
        raise UsageError(f"{self.location} has the splits {', '.join(splits)}. Pass split=NAME.")
