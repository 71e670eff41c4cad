"""A reference to a user's own table. Making one reads nothing."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from pytest_vlmcomp.errors import UsageError, unknown_name

HUB_SCHEME = "hf:"
_HUB = re.compile(HUB_SCHEME + r"(?P<id>(?:\w[\w.-]*/)?\w[\w.-]*)(?::(?P<config>[^:]+))?")
_COLUMNS = TypeAdapter(dict[str, str | Annotated[list[str], Field(min_length=1)]])


@dataclass(frozen=True, slots=True)
class TableRef:
    location: str
    """An absolute path, `hf:` and the id of a Hub data set, or what to call `rows`."""
    columns: tuple[tuple[str, str], ...] = ()
    """Pairs of our column's name and theirs. Several may share one of ours."""
    split: str | None = None
    revision: str | None = None
    name: str | None = None
    """Names the benchmark in place of the file's or the data set's own name."""
    rows: object = field(default=None, compare=False, repr=False)
    """A table in memory. Its name tells it from others."""

    @classmethod
    def of(
        cls,
        table: object,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        split: str | None = None,
        revision: str | None = None,
        name: str | None = None,
        folder: Path = Path(),
    ) -> "TableRef":
        """From users' values as they are: a path from `folder`, `hf:...`, or rows in memory."""
        try:
            given = _COLUMNS.validate_python(dict(columns or {}))
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"`columns` maps each of our names to a column or a list of columns, such as "
                f'{{"caption": ["caption", "caption2"]}}, but is {columns!r:.100}.'
            ) from error
        pairs = tuple(
            (ours, theirs)
            for ours, several in sorted(given.items())
            for theirs in ([several] if isinstance(several, str) else several)
        )
        for option, value in (("split", split), ("revision", revision), ("name", name)):
            if not isinstance(value, str | None):
                raise UsageError(f"{option}= takes text, not {value!r:.60}.")
        if not isinstance(table, str | os.PathLike):
            name = name or "table"
            return cls(f"{name} (in memory)", pairs, split, revision, name, table)
        location = os.fspath(table)
        if not location.startswith(HUB_SCHEME):
            location = str(path_of(location, folder))
        return cls(location, pairs, split, revision, name)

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
        raise UsageError(
            f"{self.location} has the splits {', '.join(splits)}. "
            "Give one of them alone, or pass split=NAME to a marker."
        )


def path_of(text: str, folder: Path) -> Path:
    return (folder / os.path.expanduser(text.replace("\\", "/"))).resolve()  # noqa: PTH111
