"""Rows of CSV, TSV, JSON Lines and JSON files."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.text_files import csv_records, json_lines, parse_json, read_text
from pytest_vlmcomp.tables.columns import PAIRED, SINGLE, Columns, TableRow

MAX_TITLE_LINES = 50
_DELIMITERS = ",;\t|"


def read_delimited(path: Path, columns: Columns) -> Iterator[TableRow]:
    lines = io.StringIO(read_text(path))
    skipped, delimiter = _find_header(lines, columns)
    lines.seek(0)
    records = csv_records(path, islice(lines, skipped, None), delimiter, skipped)
    line, header = next(records, (0, []))
    if not header:
        return
    positions = columns.find(header, f"{path}, line {line}")
    # A stray delimiter in a caption shifts the later cells, and may push an empty one past the
    # header. So extra empty cells are allowed only if the last column cannot be empty.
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
        yield f"line {line}", {name: cells[i] for name, i in positions.items() if i < len(cells)}


def read_json_lines(path: Path, columns: Columns) -> Iterator[TableRow]:
    return object_rows(path, ((f"line {n}", value) for n, value in json_lines(path)), columns)


def read_json(path: Path, columns: Columns) -> Iterator[TableRow]:
    """A list of rows, an object that holds one such list, or an object of rows by id."""
    document = parse_json(path, read_text(path).rstrip() or "[]")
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
            for (place, row), key in zip(keyed, filter(document.get, document), strict=True):
                yield place, {"id": key, **row}
            return
    if not isinstance(document, list):
        raise UsageError(
            f"{path}: expected one list with an object for each row. "
            'From pandas, write it with to_json(orient="records").'
        )
    yield from object_rows(path, ((f"row {n}", v) for n, v in enumerate(document, 1)), columns)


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
        yield place, {name: value[header[i]] for name, i in positions.items()}
