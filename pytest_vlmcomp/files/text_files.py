"""Reading CSV and JSON files, with messages that name the file and the line."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_vlmcomp.errors import UsageError

MAX_BYTES = 128 * 2**20
IMAGE_ENDINGS = (
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".gif",
    ".bmp",
    ".tif",
    ".tiff",
    ".avif",
    ".heic",
)
_NOT_UTF_8 = 'this is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in Excel).'


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Use Parquet.")


def read_text(path: Path) -> str:
    """UTF-8 text, with every kind of line end as `\\n`."""
    check_size(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: {_NOT_UTF_8}") from error
    if "\0" in text:
        raise UsageError(f"{path}: {_NOT_UTF_8}")
    return text


def csv_records(
    path: Path, lines: Iterable[str], delimiter: str = ",", skipped: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not empty, with the line that it starts on."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, width = skipped + 1, 0
    usual_limit = csv.field_size_limit(MAX_BYTES)  # A cell may hold a whole image.
    try:
        for cells in reader:
            if "".join(cells).strip():
                width = width or len(cells)
                if _has_swallowed_cells(cells, delimiter, width):
                    raise csv.Error("a quote runs on into other cells")
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line}: cannot split this row ({error}). A cell that starts with a "
            'double quote must end with one, and a quote inside it is written "".'
        ) from error
    finally:
        csv.field_size_limit(usual_limit)


def _has_swallowed_cells(cells: list[str], delimiter: str, width: int) -> bool:
    """True if a quote seems to have been closed by another cell's, such as an inch mark.

    That is valid CSV, so only the contents show it: the tabs of a whole row or of the cells that
    this row lacks, or a line break and another row's image.
    """
    for cell in (cell for cell in cells if delimiter in cell):
        if delimiter == "\t" and (
            len(cells) < width or ("\n" in cell and cell.count("\t") >= width - 1)
        ):
            return True
        parts = cell.replace("\n", delimiter).split(delimiter) if "\n" in cell else ()
        if any(part.strip().lower().endswith(IMAGE_ENDINGS) for part in parts):
            return True
    return False


def json_lines(path: Path) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            yield number, parse_json(path, line.strip(), number)


def parse_json(path: Path, text: str, line: int | None = None) -> object:
    where = f"{path}, line {line}" if line else str(path)

    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        if len(found := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise UsageError(f"{where}: the key {key!r} is repeated in one object. Keep one.")
        return found

    try:
        # Numbers stay as written, so the id 1.10 is not 1.1. NaN is how pandas leaves a gap.
        return json.loads(
            text,
            object_pairs_hook=without_repeats,
            parse_int=str,
            parse_float=str,
            parse_constant=lambda _: None,
        )
    except json.JSONDecodeError as error:
        hint = ""
        if line:
            hint = " A .jsonl file holds one whole object on each line."
        elif error.msg == "Extra data":
            hint = " If each line is one row, name the file .jsonl."
        raise UsageError(
            f"{path}, line {line or error.lineno}: not valid JSON "
            f"({error.msg}, column {error.colno}).{hint}"
        ) from error
    except RecursionError as error:
        raise UsageError(f"{where}: the JSON is nested too deeply.") from error
