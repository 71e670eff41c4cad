"""A benchmark's annotation file, the user's own or a downloaded one, and the entries in it."""

import io
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, StringConstraints, TypeAdapter, ValidationError

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.files.text_files import csv_records, json_lines, parse_json, read_text
from pytest_vlmcomp.sources.downloads import Download, data_home, from_url

T = TypeVar("T")
Entries = list[tuple[str, T]]
"""What a file says of each example, after the example's id."""
Parse = Callable[[object], Entries[T]]
"""Raises ValueError."""


def stays_inside(path: str) -> str:
    parts = path.replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or parts[0].endswith(":"):
        raise ValueError(f"the path {path[:200]!r} points outside its folder")
    return path


ImagePath = Annotated[str, AfterValidator(stays_inside)]
ImageName = Annotated[str, AfterValidator(lambda path: path.replace("\\", "/").rpartition("/")[2])]
"""The last part of a path on somebody else's machine."""
Caption = Annotated[str, StringConstraints(pattern=r"\S")]


@dataclass(frozen=True, slots=True)
class AnnotationFile:
    own: tuple[str, ...]
    """Where it may lie in the data folder. There it may hold any number of rows."""
    download: Download | None = None
    origin: str = ""
    """Names the download, for people."""
    revision: str = ""
    """Empty if the download is not pinned."""
    checksum: str | None = None
    """Of the official file, if one is known."""

    @property
    def cached(self) -> Path:
        path = Path(self.own[0])
        return data_home() / path.parent / self.revision / path.name

    def read(self, own: Path | None, parse: Parse[T], rows: int) -> Entries[T]:
        """The user's file if there is one, else a download, which must have all the rows."""

        def complete(path: Path) -> Entries[T]:
            try:
                entries = _entries_in(path, self.cached.suffix, parse)
            except UsageError as error:  # A bad download is not a mistake of the user's.
                raise ValueError(str(error).removeprefix(str(path)).strip(",. ")) from error
            require_count(len(entries), rows)
            return entries

        if own is not None:
            try:
                return _entries_in(own, own.suffix, parse)
            except (OSError, ValueError) as error:
                raise UsageError(f"Cannot use {own}: {error}.") from error
        if self.download is None:
            raise DataUnavailable("Its annotations are not on disk, and cannot be downloaded.")
        try:
            return complete(self.download(self.cached, complete))
        except (OSError, ValueError) as error:
            raise DataUnavailable(
                f"Cannot use {self.cached}: {error}. Delete it to download it again."
            ) from error


def on_github(repo: str, commit: str, own: str, sha256: str | None = None) -> AnnotationFile:
    """A file in the repository's `data/` folder."""
    url = f"https://raw.githubusercontent.com/{repo}/{commit}/data/{Path(own).name}"
    return AnnotationFile((own,), from_url(url, sha256), f"{repo}@{commit[:7]}", commit, sha256)


def keyed(entry: type[T]) -> Parse[T]:
    """Reads an object whose keys are the ids."""
    schema = TypeAdapter(dict[str, entry])  # type: ignore[valid-type]
    return lambda value: list(_validate(schema, value).items())


def listed(entry: type[T]) -> Parse[T]:
    """Reads a list. An entry that has no `id` goes by its position."""

    def parse(value: object) -> Entries[T]:
        entries = _validate(TypeAdapter(list[entry]), value)  # type: ignore[valid-type]
        ids = [str(getattr(one, "id", position)) for position, one in enumerate(entries)]
        if len(set(ids)) < len(ids):
            raise ValueError(f"the id {Counter(ids).most_common(1)[0][0]} is repeated")
        return list(zip(ids, entries, strict=True))

    return parse


def require_count(found: int, official: int) -> None:
    if found != official:
        raise ValueError(f"it has {found:,} rows, not {official:,}")


def _validate(schema: TypeAdapter[T], value: object) -> T:
    try:
        return schema.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ", ".join(repr(part) for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "string_pattern_mismatch":
            cause = "it is empty"
        raise ValueError(f"row {place}: {cause}" if place else cause) from error


def _entries_in(path: Path, suffix: str, parse: Parse[T]) -> Entries[T]:
    value: object
    if suffix == ".csv":
        records = csv_records(path, io.StringIO(read_text(path)))
        _, header = next(records, (0, []))
        if len(set(header)) < len(header):
            raise ValueError("a column is repeated")
        value = rows = []
        for line, cells in records:
            if len(cells) != len(header):
                raise ValueError(f"line {line} has {len(cells)} cells, not {len(header)}")
            rows.append(dict(zip(header, cells, strict=True)))
    elif suffix == ".jsonl":
        value = [row for _, row in json_lines(path)]
    else:
        value = parse_json(path, read_text(path))
    if entries := parse(value):
        return entries
    raise ValueError("it has no rows to score")
