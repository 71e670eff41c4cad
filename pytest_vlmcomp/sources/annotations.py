"""A benchmark's annotation file, the user's own or a downloaded one, and the entries in it."""

import csv
import hashlib
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, StringConstraints, TypeAdapter, ValidationError

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.sources.downloads import Download, data_home, from_url

MAX_BYTES = 128 * 2**20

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
    digest: str | None = None
    """The official file's SHA-256, MD5 or Git object id, whichever is known."""

    @property
    def cached(self) -> Path:
        path = Path(self.own[0])
        return data_home() / path.parent / self.revision / path.name

    def read(self, own: Path | None, parse: Parse[T], rows: int) -> Entries[T]:
        """The user's file if there is one, else a download, which must have all the rows."""

        def whole(path: Path) -> Entries[T]:
            entries = _entries_in(path, self.cached.suffix, parse)
            require_count(len(entries), rows)
            return entries

        if own is not None:
            try:
                return _entries_in(own, own.suffix, parse)
            except (OSError, ValueError, csv.Error) as error:
                raise UsageError(f"Cannot use {own}: {error}.") from error
        if self.download is None:
            raise DataUnavailable("Its annotations are not on disk, and cannot be downloaded.")
        try:
            return whole(self.download(self.cached, whole))
        except (OSError, ValueError) as error:
            raise DataUnavailable(
                f"Cannot use {self.cached}: {error}. Delete it to download it again."
            ) from error

    def is_official(self, path: Path) -> bool:
        """Git on Windows and editors change a file's line ends and leave its rows as they are."""
        plain = path.read_text(encoding="utf-8-sig").rstrip("\n").encode()
        return any(
            self.digest == hashlib.new(name, start + form, usedforsecurity=False).hexdigest()
            for form in (path.read_bytes(), plain, plain + b"\n")
            for name, start in (("sha256", b""), ("md5", b""), ("sha1", b"blob %d\0" % len(form)))
        )


def on_github(repo: str, commit: str, own: str, sha256: str | None = None) -> AnnotationFile:
    """A file in the repository's `data/` folder."""
    url = f"https://raw.githubusercontent.com/{repo}/{commit}/data/{Path(own).name}"
    return AnnotationFile((own,), from_url(url, sha256), f"{repo}@{commit[:7]}", commit, sha256)


def keyed(entry: type[T]) -> Parse[T]:
    """Reads an object whose keys are the ids."""
    schema = TypeAdapter(dict[str, entry])  # type: ignore[valid-type]
    return lambda value: list(validate(schema, value).items())


def listed(entry: type[T]) -> Parse[T]:
    """Reads a list. An entry that has no `id` goes by its position."""

    def parse(value: object) -> Entries[T]:
        entries = validate(TypeAdapter(list[entry]), value)  # type: ignore[valid-type]
        ids = [str(getattr(one, "id", position)) for position, one in enumerate(entries)]
        _refuse_repeats("the id {}", ids)
        return list(zip(ids, entries, strict=True))

    return parse


def require_count(found: int, official: int) -> None:
    if found != official:
        raise ValueError(f"it has {found:,} rows, not {official:,}")


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def validate(schema: TypeAdapter[T], value: object) -> T:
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
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
    read = {".jsonl": _json_lines, ".csv": _csv_lines}.get(suffix, parse_json)
    if entries := parse(read(path.read_text(encoding="utf-8-sig"))):
        return entries
    raise ValueError("it has no rows to score")


def _json_lines(text: str) -> Any:
    values = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            values += [parse_json(line)] if line.strip() else []
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from error
    return values


def _csv_lines(text: str) -> Any:
    header, *lines = [line for line in csv.reader(io.StringIO(text), strict=True) if line] or [[]]
    for position, line in enumerate(lines):
        if len(line) != len(header):
            raise ValueError(f"row {position} has {len(line)} cells, not {len(header)}")
    return [_without_repeats(list(zip(header, line, strict=True))) for line in lines]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        _refuse_repeats("the key {!r}", (key for key, _ in pairs))
    return mapping


def _refuse_repeats(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"{what.format(name)} is repeated")
