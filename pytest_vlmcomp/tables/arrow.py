"""Rows of Parquet files and of data sets on the Hub."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.files.atomic import write_text
from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.sources.downloads import announce
from pytest_vlmcomp.sources.hub import asking_hub, hub_commit, hub_image, hub_split
from pytest_vlmcomp.sources.unpacking import BATCH_ROWS, parquet_batches, stamp, unpack_once
from pytest_vlmcomp.tables.cells import store, stored_path, tables_home
from pytest_vlmcomp.tables.columns import IMAGES, Columns, TableRow, check_row_count
from pytest_vlmcomp.tables.reference import TableRef

_Index = Mapping[str, Any]


def read_parquet(path: Path, columns: Columns) -> list[TableRow]:
    def unpack() -> _Index:
        import pyarrow.parquet

        try:
            check_row_count(pyarrow.parquet.read_metadata(path).num_rows, path)
            header = pyarrow.parquet.read_schema(path).names
            return _unpack(str(path), header, columns, partial(parquet_batches, path))
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise UsageError(f"Cannot read {path} as Parquet: {error}") from error

    return _cached([*stamp(path), columns.mapped], unpack)


def read_hub(ref: TableRef, columns: Columns) -> list[TableRow]:
    repo, config = ref.hub_parts()

    def choose(sizes: dict[str, int]) -> str:
        check_row_count(sizes[split := ref.choose_split(sizes)], ref.location)
        return split

    def unpack() -> _Index:
        with asking_hub(ref.location):
            announce(f"Downloading {ref.location} at commit {commit:.12}")
            table = hub_split(repo, config, commit, choose)
            return _unpack_dataset(table, ref.location, columns, partial(hub_image, repo, commit))

    # Remembers the last commit that was fetched whole, for runs without a network.
    pointer = tables_home() / f"{digest_of([ref.location, ref.revision, ref.split])}.commit"
    fetched = pointer.read_text(encoding="ascii") if pointer.exists() else None
    commit = _commit(ref, fetched)
    rows = _cached([ref.location, commit, ref.split, ref.columns], unpack)
    if commit != fetched:
        write_text(pointer, commit)
    return rows


def _commit(ref: TableRef, fetched: str | None) -> str:
    if ref.revision and re.fullmatch(r"[0-9a-f]{40}", ref.revision):
        return ref.revision
    try:
        with asking_hub(ref.location):
            return hub_commit(ref.hub_parts()[0], ref.revision)
    except DataUnavailable:
        if not fetched:
            raise
        announce(f"Not checking the Hub: using {ref.location} as of commit {fetched:.12}")
        return fetched


def _unpack_dataset(
    table: Any, source: str, columns: Columns, fetch: Callable[[str], object]
) -> _Index:
    from datasets import ClassLabel

    def translate(ours: str, theirs: str, cell: Any) -> object:
        if isinstance(table.features[theirs], ClassLabel) and cell is not None:
            return table.features[theirs].int2str(cell) if cell >= 0 else None
        is_path = ours in IMAGES and isinstance(cell, str) and not re.match("$|https?://", cell)
        return fetch(cell) if is_path else cell

    check_row_count(len(table), source)
    batches = table.with_format("arrow").iter(BATCH_ROWS)
    return _unpack(source, table.column_names, columns, lambda _: batches, translate)


def _unpack(
    source: str,
    header: Sequence[str],
    columns: Columns,
    batches: Callable[[list[str]], Iterable[Any]],
    translate: Callable[[str, str, Any], object] = lambda ours, theirs, cell: cell,
) -> _Index:
    names = {ours: header[i] for ours, i in columns.find(header, source).items()}
    rows: list[dict[str, object]] = []
    for batch in batches(sorted(set(names.values()))):
        for row in batch.to_pylist():
            rows.append({})
            for ours, theirs in names.items():
                cell = row[theirs]
                if ours in IMAGES and isinstance(cell, dict):  # The Image feature of `datasets`.
                    cell = cell.get("bytes") or cell.get("path")
                rows[-1][ours] = _plain(ours, translate(ours, theirs, cell))
    return {"rows": rows}


def _plain(name: str, cell: object) -> object:
    """A cell as JSON data."""
    if isinstance(cell, bytes):
        return {"stored": store(cell)} if name in IMAGES else cell.decode(errors="replace")
    if isinstance(cell, list):
        return [_plain(name, item) for item in cell]
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if isinstance(cell, dict):
        return {"keys": list(cell)}
    return cell if cell is None or isinstance(cell, bool) else str(cell)


def _cached(key: object, unpack: Callable[[], _Index]) -> list[TableRow]:
    def restore(index: _Index) -> list[TableRow]:
        for cell in (cell for row in index["rows"] for cell in row.values()):
            if isinstance(cell, dict) and "stored" in cell:
                stored_path(cell["stored"]).stat()  # Someone may have cleaned the cache.
        return [TableRow(f"row {number}", row) for number, row in enumerate(index["rows"], 1)]

    return unpack_once(tables_home() / f"{digest_of([1, key])}.json", unpack, restore)
