"""Where a user's own table is and how to read it, and the text form of that."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qs, quote

from pydantic import Field, TypeAdapter

from pytest_vlmcomp.errors import UsageError, unknown_name

HUB_SCHEME = "hf:"
_HUB = re.compile(HUB_SCHEME + r"(?P<id>(?:\w[\w.-]*/)?\w[\w.-]*)(?::(?P<config>[^:]+))?")
_OPTIONS = ("split", "revision", "name", "images")
_COLUMNS = TypeAdapter(dict[str, str | Annotated[list[str], Field(min_length=1)]])


@dataclass(frozen=True, slots=True)
class TableRef:
    location: str
    """An absolute path, or `hf:` and a Hub id. For `rows`, only a label for messages."""
    columns: tuple[tuple[str, str], ...] = ()
    """Pairs of our column's name and theirs. Several may share one of ours."""
    split: str | None = None
    revision: str | None = None
    name: str | None = None
    """Names the benchmark in place of the file's or the data set's own name."""
    images: str | None = None
    """The absolute folder that image paths start at, if it is not the table's."""
    rows: object = field(default=None, compare=False, repr=False)
    """A table in memory. Two of them are equal if their names are."""

    @classmethod
    def of(
        cls,
        table: object,
        columns: Mapping[str, str | Sequence[str]] | None = None,
        split: str | None = None,
        revision: str | None = None,
        name: str | None = None,
        images: str | os.PathLike[str] | None = None,
        folder: Path = Path(),
    ) -> "TableRef":
        """From a path that starts at `folder`, `hf:...`, or rows in memory.

        Text may end in options, as in `pets.csv#split=val,caption=en`. The arguments win over them.
        """
        table, written = split_options(table) if isinstance(table, str) else (table, {})
        options = {key: written.pop(key, [None])[-1] for key in _OPTIONS}
        for option, value in (("split", split), ("revision", revision), ("name", name)):
            if not isinstance(value, str | None):
                raise UsageError(f"{option}= takes text, not {value!r:.60}.")
            options[option] = value or options[option]
        if images := images or options["images"]:
            options["images"] = str(path_of(os.fspath(images), folder))
        try:
            mapped = _COLUMNS.validate_python(written | dict(columns or {}))
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"`columns` maps each of our names to a column or a list of columns, such as "
                f'{{"caption": ["caption", "caption2"]}}, but is {columns!r:.100}.'
            ) from error
        pairs = tuple(
            (ours, theirs)
            for ours, several in sorted(mapped.items())
            for theirs in ([several] if isinstance(several, str) else several)
        )
        if not isinstance(table, str | os.PathLike):
            options["name"] = name or "table"
            return cls(f"{options['name']} (in memory)", pairs, rows=table, **options)
        location = os.fspath(table)
        if not location.startswith(HUB_SCHEME):
            location = str(path_of(location, folder))
        return cls(location, pairs, **options)

    def text(self, folder: Path) -> str:
        """What `of` reads back as this table, from that folder."""
        options = {key: getattr(self, key) for key in _OPTIONS}
        options["images"] = self.images and _relative(self.images, folder)
        pairs = [*options.items(), *self.columns]
        written = ",".join(f"{quote(key)}={quote(value)}" for key, value in pairs if value)
        is_on_hub = self.location.startswith(HUB_SCHEME)
        location = self.location if is_on_hub else _relative(self.location, folder)
        return f"{location}#{written}" if written else location

    def hub_parts(self) -> tuple[str, str | None]:
        """The data set's id, and its configuration if the location names one."""
        if not (match := _HUB.fullmatch(self.location)):
            raise UsageError(f"{self.location!r} is not hf:OWNER/NAME or hf:OWNER/NAME:CONFIG.")
        return match["id"], match["config"]

    def refuse_split(self) -> None:
        if self.split:
            raise UsageError(f"{self.location} has no splits, so leave out split=.")

    def choose_split(self, splits: Collection[str]) -> str:
        """The one named, else the only one, else `test`."""
        split = self.split or (next(iter(splits)) if len(splits) == 1 else "test")
        if split in splits:
            return split
        if self.split:
            raise UsageError(f"{self.location}: {unknown_name('split', split, splits)}")
        raise UsageError(
            f"{self.location} has the splits {', '.join(splits)}. Add #split=NAME to its path."
        )


def split_options(text: str) -> tuple[str, dict[str, Any]]:
    """`a.csv#caption=en,caption=de` gives `a.csv` and `{"caption": ["en", "de"]}`."""
    if match := re.fullmatch(r"(.+)#([\w %-]+=[^#,]+(?:,[\w %-]+=[^#,]+)*)", text):
        return match[1], parse_qs(match[2].replace("+", "%2B"), separator=",")
    return text, {}


def _relative(location: str, folder: Path) -> str:
    """A path that shares no folder with the project, such as /data/pets.csv, stays absolute."""
    path, folder = Path(location), folder.resolve()
    if path.parts[:2] != folder.parts[:2]:
        return path.as_posix()
    relative = Path(os.path.relpath(path, folder)).as_posix()
    # Without the dot, a folder's name could be taken for a benchmark's.
    return relative if path.suffix or relative.startswith(".") else f"./{relative}"


def path_of(text: str, folder: Path) -> Path:
    return (folder / os.path.expanduser(text.replace("\\", "/"))).resolve()  # noqa: PTH111
