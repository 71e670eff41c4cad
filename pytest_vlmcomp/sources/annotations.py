"""A benchmark's annotation file: the user's own, or a downloaded one."""

import json
import os
from collections import Counter
from collections.abc import Callable, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, StringConstraints, TypeAdapter, ValidationError

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.sources.downloads import Download

MAX_BYTES = 128 * 2**20

T = TypeVar("T")
Rows = TypeVar("Rows", bound=Sized)


def stays_inside(path: str) -> str:
    parts = path.replace("\\", "/").split("/")
    if not parts[0] or ".." in parts or parts[0].endswith(":"):
        raise ValueError(f"the path {path[:200]!r} points outside its folder")
    return path


ImagePath = Annotated[str, AfterValidator(stays_inside)]
Caption = Annotated[str, StringConstraints(pattern=r"\S")]


@dataclass(frozen=True, slots=True)
class AnnotationFile(Generic[Rows]):
    local: Path | None
    """The user's file, if there is one. It may hold any number of rows."""
    cached: Path
    download: Download
    parse: Callable[[str], Rows]
    """Raises ValueError."""
    official_rows: int

    @property
    def path(self) -> Path:
        return self.local or self.cached

    def is_on_disk(self) -> bool:
        return self.path.is_file()

    def read(self) -> Rows:
        if self.local is not None:
            try:
                return self._rows_in(self.local)
            except (OSError, ValueError) as error:
                raise UsageError(f"Cannot use {self.local}: {error}.") from error
        try:
            return self._all_rows_in(self.download(self.cached, self._all_rows_in))
        except (OSError, ValueError) as error:
            raise DataUnavailable(
                f"Cannot use {self.cached}: {error}. Delete it to download it again."
            ) from error

    def _rows_in(self, path: Path) -> Rows:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 2**20} MiB")
        rows = self.parse(path.read_text(encoding="utf-8-sig"))
        if len(rows) == 0:
            raise ValueError("it has no rows")
        return rows

    def _all_rows_in(self, path: Path) -> Rows:
        rows = self._rows_in(path)
        require_count(len(rows), self.official_rows)
        return rows


def require_count(found: int, official: int) -> None:
    if found != official:
        raise ValueError(f"it has {found:,} rows, not {official:,}")


def user_path(data_dir: Path | None, *candidates: str) -> Path | None:
    """The first candidate under the user's data folder that exists, if only as a broken link."""
    paths = [] if data_dir is None else [data_dir.absolute() / name for name in candidates]
    return next((path for path in paths if os.path.lexists(path)), None)


def picture_in(folder: Path, file: str, crop: tuple[int, int, int, int] | None = None) -> Picture:
    # Joining strings is several times faster than joining Paths, and this runs for every row.
    return Picture(file.rpartition("/")[2], f"{folder}{os.sep}{file}", crop)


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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is repeated")
    return mapping
