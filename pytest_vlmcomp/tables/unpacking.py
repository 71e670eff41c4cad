"""Rows of Arrow tables, unpacked once: embedded images become files, and the rest an index."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.atomic import write_text
from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.sources.downloads import data_home, locked
from pytest_vlmcomp.tables.columns import (
    IMAGES,
    Columns,
    Row,
    check_row_count,
)

_FORMAT = 1
BATCH_ROWS = 64


@dataclass(frozen=True, slots=True)
class StoredImage:
    """An embedded image, kept under the digest of its bytes."""

    digest: str

    @property
    def path(self) -> Path:
        return tables_home() / "images" / self.digest[:2] / self.digest


def tables_home() -> Path:
    return data_home() / "tables"


def read_parquet(path: Path, columns: Columns) -> list[Row]:
    status = path.stat()
    key = [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, columns.mapped]
    return unpack_once(key, lambda: _parquet_cells(path, columns))


def unpack_once(key: object, read: Callable[[], Iterable[Mapping[str, object]]]) -> list[Row]:
    """Call `read` only if no process has unpacked the table that `key` names."""
    index = tables_home() / f"{digest_of([_FORMAT, key])}.json"
    if (rows := _read_index(index)) is not None:
        return rows
    # One lock for all tables, because they share the image files.
    with locked(tables_home()):
        if (rows := _read_index(index)) is not None:
            return rows
        entries = [{name: _entry(name, cell) for name, cell in row.items()} for row in read()]
        write_text(index, json.dumps({"format": _FORMAT, "rows": entries}))
    return _rows(entries)


def arrow_cells(batches: Iterable[Any], sources: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Rows by our column names. `sources` gives the table's name for each."""
    for batch in batches:
        for row in batch.to_pylist():
            yield {ours: row[theirs] for ours, theirs in sources.items()}


def _parquet_cells(path: Path, columns: Columns) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            check_row_count(file.metadata.num_rows, path)
            header = file.schema_arrow.names
            sources = {n: header[i] for n, i in columns.find(header, str(path)).items()}
            batches = file.iter_batches(BATCH_ROWS, columns=sorted(set(sources.values())))
            yield from arrow_cells(batches, sources)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path} as Parquet: {error}") from error


def _entry(name: str, cell: object) -> object:
    """A cell as JSON data."""
    if name in IMAGES and isinstance(cell, dict):  # The Image feature of `datasets`.
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return {"stored": _store(cell)} if name in IMAGES else cell.decode(errors="replace")
    if isinstance(cell, list):
        return [_entry(name, item) for item in cell]
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if isinstance(cell, dict):
        return {"keys": list(cell)}
    return cell if cell is None or isinstance(cell, bool) else str(cell)


def _store(content: bytes) -> str:
    image = StoredImage(hashlib.sha256(content).hexdigest())
    if not image.path.exists():
        image.path.parent.mkdir(parents=True, exist_ok=True)
        draft = image.path.with_suffix(".part")
        draft.write_bytes(content)
        draft.replace(image.path)
    return image.digest


def _read_index(index: Path) -> list[Row] | None:
    """None if the index or an image is gone, as when someone has cleaned the cache."""
    try:
        rows = _rows(json.loads(index.read_bytes())["rows"])
    except (OSError, ValueError):
        return None
    stored = {cell for row in rows for cell in row.cells.values() if isinstance(cell, StoredImage)}
    return rows if all(image.path.exists() for image in stored) else None


def _rows(entries: Iterable[Mapping[str, Any]]) -> list[Row]:
    def restore(cell: Any) -> object:
        return StoredImage(cell["stored"]) if isinstance(cell, dict) and "stored" in cell else cell

    return [
        Row(f"row {number}", {name: restore(cell) for name, cell in entry.items()})
        for number, entry in enumerate(entries, 1)
    ]
