"""Rows of CSV, TSV, JSON Lines and JSON files."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.tables.columns import (
    PAIRED,
    SINGLE,
    Columns,
    TableRow,
    check_row_count,
)

MAX_BYTES = 100_000_000
MAX_TITLE_LINES = 50
_DELIMITERS = ",;\t|"


def read_delimited(path: Path, columns: Columns) -> Iterator[TableRow]:
    lines = io.StringIO(read_text(path), newline=None)
    skipped, delimiter = _find_header(lines, columns)
    lines.seek(0)
    records = _records(path, islice(lines, skipped, None), delimiter, skipped)
    line, header = next(records, (0, []))
    if not header:
        return
    positions = columns.find(header, f"{path}, line {line}")
    # A stray delimiter in a caption shifts the cells after it. If the last column is never
    # empty, that shows as text past the header; otherwise it looks like a harmless empty cell.
    last = [name for name, position in positions.items() if position == len(header) - 1]
    may_trail = any(name in (*SINGLE, *PAIRED, "subset") for name in last)
    for line, cells in records:
        if [cell.strip('\ufeff"') for cell in cells] == header:  # Two files, joined.
            continue
        if len(cells) > len(header) and (not may_trail or "".join(cells[len(header) :]).strip()):
            raise UsageError(
                f"{path}, line {line}: {len(cells)} cells, but the header has {len(header)}. "
                f"Put a caption that holds {delimiter!r} in double quotes, "
                f"and end no row with an extra {delimiter!r}."
            )
        yield TableRow(
            f"line {line}", {n: cells[i] for n, i in positions.items() if i < len(cells)}
        )


def read_json_lines(path: Path, columns: Columns) -> Iterator[TableRow]:
    lines = enumerate(io.StringIO(read_text(path), newline=None), 1)
    objects = (
        (f"line {number}", _parse_json(path, line.strip().removeprefix("\ufeff"), number))
        for number, line in lines
        if line.strip()
    )
    return object_rows(path, objects, columns)


def read_json(path: Path, columns: Columns) -> Iterator[TableRow]:
    """A list of rows, an object that holds one such list, or an object of rows by id."""
    document = _parse_json(path, read_text(path).rstrip() or "[]", None)
    if isinstance(document, dict):
        lists = [
            value
            for value in document.values()
            if isinstance(value, list) and value and isinstance(value[0], dict)
        ]
        if len(lists) == 1:
            document = lists[0]
        elif columns.count_known(list(document)) < 2 and not lists:
            keyed = object_rows(path, ((f"key {k!r}", v) for k, v in document.items()), columns)
            for row, key in zip(keyed, (k for k, v in document.items() if v), strict=True):
                yield TableRow(row.place, {"id": key, **row.cells})
            return
    if not isinstance(document, list):
        raise UsageError(
            f"{path}: expected one list with an object for each row. "
            'From pandas, write it with to_json(orient="records").'
        )
    check_row_count(len(document), path)
    yield from object_rows(path, ((f"row {n}", v) for n, v in enumerate(document, 1)), columns)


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


def _find_header(lines: Iterable[str], columns: Columns) -> tuple[int, str]:
    """The first line that names our columns, counted from 0, and the delimiter that shows it."""
    best_count, best = 0, (0, ",")
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1)):
        for delimiter in _DELIMITERS:
            start = line[: csv.field_size_limit()]
            cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), [])
            count = columns.count_known(cells)
            if count >= len(SINGLE):
                return number, delimiter
            if count > best_count:
                best_count, best = count, (number, delimiter)
    return best


def _records(
    path: Path, lines: Iterable[str], delimiter: str, skipped: int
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


def _parse_json(path: Path, text: str, line: int | None) -> object:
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


def object_rows(
    path: Path | str, objects: Iterable[tuple[str, object]], columns: Columns
) -> Iterator[TableRow]:
    header: list[str] = []
    positions: dict[str, int] = {}
    for place, value in objects:
        if not value:
            continue
        if not isinstance(value, Mapping):
            raise UsageError(f"{path}, {place}: expected an object, but found {value!r:.60}.")
        if list(value) != header:
            header = list(value)
            positions = columns.find([*map(str, header)], f"{path}, {place}")
        yield TableRow(place, {name: value[header[i]] for name, i in positions.items()})
