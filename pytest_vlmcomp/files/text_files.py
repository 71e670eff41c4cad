"""Reading CSV and JSON files, with messages that name the file and the line."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_vlmcomp.errors import UsageError

MAX_BYTES = 128 * 2**20


def check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Use Parquet.")


def read_text(path: Path) -> str:
    check_size(path)
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f'{path}, line {line}: this is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in Excel).'
        ) from error
    if "\0" in text:
        raise UsageError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    return text


def csv_records(
    path: Path, lines: Iterable[str], delimiter: str = ",", skipped: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not empty, with the line that it starts on."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    usual_limit = csv.field_size_limit(MAX_BYTES)  # A cell may hold a whole image.
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {line}: cannot split this row ({error}). A cell that starts with a "
            'double quote must end with one, and a quote inside it is written "".'
        ) from error
    finally:
        csv.field_size_limit(usual_limit)


def json_lines(path: Path) -> Iterator[tuple[int, object]]:
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line.strip():
            yield number, parse_json(path, line.strip().removeprefix("\ufeff"), number)


def parse_json(path: Path, text: str, line: int | None = None) -> object:
    where = f"{path}, line {line}" if line else str(path)

    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        found: dict[str, object] = {}
        for key, value in pairs:
            if key in found:
                raise UsageError(f"{where}: the key {key!r} is repeated in one object. Keep one.")
            found[key] = value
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
