"""A benchmark's annotation file, and checking the entries in it. Faults raise ValueError."""

import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AfterValidator, StringConstraints, TypeAdapter, ValidationError

from pytest_vlmcomp.files.text_files import csv_records, json_lines, parse_json, read_text
from pytest_vlmcomp.sources.downloads import data_home

T = TypeVar("T")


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
    """Where it may lie in the user's data folder. There it may hold any number of rows."""
    url: str | None = None
    origin: str = ""
    """Names the download, for people."""
    revision: str = ""
    """Empty if the download is not pinned."""
    sha256: str | None = None
    """A download must have it, and a user's file that has it is official."""
    reported_checksum: str | None = None
    """Known only second-hand, so it recognises the official file but refuses no download."""

    @property
    def cached(self) -> Path:
        path = Path(self.own[0])
        return data_home() / path.parent / self.revision / path.name


def on_github(repo: str, commit: str, own: str, **checksums: str) -> AnnotationFile:
    """A file in the repository's `data/` folder."""
    url = f"https://raw.githubusercontent.com/{repo}/{commit}/data/{Path(own).name}"
    return AnnotationFile((own,), url, f"{repo}@{commit[:7]}", commit, **checksums)


def read_document(path: Path) -> object:
    """The value in a JSON file, or the rows of a JSON Lines or CSV file."""
    if path.suffix == ".jsonl":
        return [row for _, row in json_lines(path)]
    if path.suffix != ".csv":
        return parse_json(path, read_text(path))
    records = csv_records(path, io.StringIO(read_text(path)))
    _, header = next(records, (0, []))
    if len(set(header)) < len(header):
        raise ValueError("a column is repeated")
    rows = []
    for line, cells in records:
        if len(cells) != len(header):
            raise ValueError(f"line {line} has {len(cells)} cells, not {len(header)}")
        rows.append(dict(zip(header, cells, strict=True)))
    return rows


def keyed(entry: type[T], document: object) -> dict[str, T]:
    """The entries of an object whose keys are the ids."""
    return _validate(TypeAdapter(dict[str, entry]), document)  # type: ignore[valid-type]


def listed(entry: type[T], document: object) -> dict[str, T]:
    """The entries of a list, by id. An entry that has no `id` goes by its position."""
    entries = _validate(TypeAdapter(list[entry]), document)  # type: ignore[valid-type]
    ids = [str(getattr(one, "id", position)) for position, one in enumerate(entries)]
    if len(set(ids)) < len(ids):
        raise ValueError(f"the id {Counter(ids).most_common(1)[0][0]} is repeated")
    return dict(zip(ids, entries, strict=True))


def require_count(found: int, official: int) -> None:
    if found != official:
        raise ValueError(f"it has {found:,} rows, not {official:,}")


def _validate(schema: TypeAdapter[T], document: object) -> T:
    try:
        return schema.validate_python(document)
    except ValidationError as error:
        first = error.errors()[0]
        place = ", ".join(repr(part) for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "string_pattern_mismatch":
            cause = "it is empty"
        raise ValueError(f"row {place}: {cause}" if place else cause) from error
