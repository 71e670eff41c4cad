"""Rows of Parquet files, and of `datasets` tables in memory, on disk or on the Hub."""

import glob
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable, UsageError, VlmcompError
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.storage import digest_of, write_text
from pytest_vlmcomp.sources import hub
from pytest_vlmcomp.sources.downloads import announce, made_once
from pytest_vlmcomp.tables.cells import (
    picture_in,
    picture_or_path,
    plain,
    stored_picture,
    tables_home,
)
from pytest_vlmcomp.tables.columns import IMAGES, Columns, TableRow, check_row_count
from pytest_vlmcomp.tables.reference import TableRef

_Index = Mapping[str, Any]


def read_parquet(path: Path, columns: Columns) -> list[TableRow]:
    def unpack() -> _Index:
        import pyarrow.parquet

        try:
            check_row_count(pyarrow.parquet.read_metadata(path).num_rows, path)
            header = pyarrow.parquet.read_schema(path).names
            return _unpack(str(path), header, columns, partial(hub.parquet_batches, path))
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise UsageError(f"Cannot read {path} as Parquet: {error}") from error

    return made_once(
        _index_file(*hub.stamp(path), columns.mapped), unpack, partial(_rows, str(path), columns)
    )


def read_saved(folder: Path, columns: Columns) -> list[TableRow]:
    def unpack() -> _Index:
        from datasets import load_from_disk
        from pyarrow import ArrowException

        try:
            return _unpack_dataset(load_from_disk(str(folder)), str(folder), columns)
        except (ArrowException, OSError, ValueError, KeyError) as error:
            raise UsageError(f"Cannot read {folder} as a saved data set: {error}") from error

    index = _index_file([hub.stamp(file) for file in sorted(folder.iterdir())], columns.mapped)
    return made_once(index, unpack, partial(_rows, str(folder), columns))


def read_shard(path: Path, columns: Columns) -> list[TableRow]:
    """A WebDataset shard. `columns` may name the ending of the images or of the captions."""
    mapped = dict(columns.mapped)
    images = [mapped["image"]] if "image" in mapped else ["jpg", "jpeg", "png", "webp"]
    captions = [mapped["caption"]] if "caption" in mapped else ["caption", "txt"]

    def first(sample: Mapping[str, Any], endings: Sequence[str]) -> Any:
        return next(filter(None, (sample[e] or sample[e.upper()] for e in endings)), None)

    def unpack() -> _Index:
        from datasets import Features, Value
        from datasets.packaged_modules.webdataset.webdataset import WebDataset

        # Without features, the library refuses a shard whose first samples differ in their files.
        endings = ["__key__", *images, *captions, *map(str.upper, images + captions)]
        features = Features(dict.fromkeys(endings, Value("binary")))
        rows = {}
        try:
            shard = WebDataset(data_files=[glob.escape(str(path))], features=features)
            for sample in shard.as_streaming_dataset("train"):
                if image := first(sample, images):
                    stored = {"stored": Path(picture_in(image, path).location).name}
                    cells = {"image": stored, "caption": plain(first(sample, captions))}
                    rows[plain(sample["__key__"])] = cells
        except VlmcompError:
            raise
        except Exception as error:  # The library passes on what its TAR and text readers raise.
            raise UsageError(f"Cannot read {path} as a WebDataset shard: {error}") from error
        return rows

    def restore(index: _Index) -> list[TableRow]:
        return [
            TableRow(f"{path.name}/{key}", row.cells)
            for key, row in zip(index["rows"], _restored(index["rows"].values()), strict=True)
        ]

    Columns((), columns.needs_false).find(["image", "caption"], str(path))
    return made_once(
        _index_file(*hub.stamp(path), columns.mapped), lambda: {"rows": unpack()}, restore
    )


def read_dataset(table: Any, source: str, columns: Columns) -> list[TableRow]:
    return _rows(source, columns, _unpack_dataset(table, source, columns))


def read_hub(ref: TableRef, columns: Columns) -> list[TableRow]:
    repo, config = ref.hub_parts()

    def choose(sizes: dict[str, int]) -> str:
        check_row_count(sizes[split := ref.choose_split(sizes)], ref.location)
        return split

    def unpack() -> _Index:
        with hub.asking_hub(ref.location):
            announce(f"Downloading {ref.location} at commit {commit:.12}")
            table = hub.hub_split(repo, config, commit, choose)
            return _unpack_dataset(
                table, ref.location, columns, partial(hub.hub_image, repo, commit)
            )

    # Remembers the last commit that was fetched whole, for runs without a network.
    pointer = tables_home() / f"{digest_of([ref.location, ref.revision, ref.split])}.commit"
    fetched = pointer.read_text(encoding="ascii") if pointer.exists() else None
    commit = _commit(ref, fetched)
    index = _index_file(ref.location, commit, ref.split, ref.columns)
    try:
        rows = made_once(index, unpack, partial(_rows, ref.location, columns))
    except DataUnavailable:
        # The first release kept no header. Its index serves until the Hub can be reached.
        with suppress(OSError, ValueError):
            return _restored(json.loads(index.read_bytes())["rows"])
        raise
    if commit != fetched:
        write_text(pointer, commit)
    return rows


def _commit(ref: TableRef, fetched: str | None) -> str:
    if ref.revision and re.fullmatch(r"[0-9a-f]{40}", ref.revision):
        return ref.revision
    try:
        with hub.asking_hub(ref.location):
            return hub.hub_commit(ref.hub_parts()[0], ref.revision)
    except DataUnavailable:
        if not fetched:
            raise
        announce(f"Not checking the Hub: using {ref.location} as of commit {fetched:.12}")
        return fetched


def _unpack_dataset(
    table: Any, source: str, columns: Columns, fetch: Callable[[str], bytes] | None = None
) -> _Index:
    from datasets import ClassLabel

    def translate(ours: str, theirs: str, cell: Any) -> object:
        if isinstance(table.features[theirs], ClassLabel):
            return table.features[theirs].int2str(cell) if cell >= 0 else None
        if fetch and ours in IMAGES and isinstance(cell := picture_or_path(cell), str):
            return cell if re.match("$|https?://", cell) else fetch(cell)
        return cell

    check_row_count(len(table), source)
    batches = table.with_format("arrow").iter(hub.BATCH_ROWS)
    return _unpack(source, table.column_names, columns, lambda _: batches, translate)


def _unpack(
    source: str,
    header: Sequence[str],
    columns: Columns,
    batches: Callable[[list[str]], Iterable[Any]],
    translate: Callable[[str, str, Any], object] = lambda ours, theirs, cell: cell,
) -> _Index:
    def convert(number: int, ours: str, value: Any) -> object:
        where = f"{source}, row {number}: {ours}"
        try:
            if (cell := value.as_py()) is None:
                return None
            cell = translate(ours, names[ours], cell)
            if ours not in IMAGES:
                return plain(cell)
            image = picture_or_path(cell)
            return {"stored": Path(image.location).name} if isinstance(image, Picture) else image
        except UnicodeDecodeError as error:
            raise UsageError(f"{where}: it is not UTF-8 text. Save it as UTF-8.") from error
        except ValueError as error:
            raise UsageError(f"{where}: {error}.") from error

    names = {ours: header[i] for ours, i in columns.find(header, source).items()}
    rows: list[dict[str, object]] = []
    for batch in batches(sorted(set(names.values()))):
        for values in zip(*(batch[theirs] for theirs in names.values()), strict=True):
            cells = zip(names, values, strict=True)
            rows.append({ours: convert(len(rows) + 1, ours, value) for ours, value in cells})
    return {"header": header, "rows": rows}


def _index_file(*key: object) -> Path:
    return tables_home() / f"{digest_of([1, key])}.json"


def _rows(source: str, columns: Columns, index: _Index) -> list[TableRow]:
    columns.find(index["header"], source)
    return _restored(index["rows"])


def _restored(rows: Iterable[Mapping[str, object]]) -> list[TableRow]:
    def restore(cell: object) -> object:
        if isinstance(cell, dict) and "stored" in cell:
            cell = stored_picture(cell["stored"])
            Path(cell.location).stat()  # Someone may have cleaned the cache.
        return cell

    return [
        TableRow(f"row {number}", {name: restore(cell) for name, cell in row.items()})
        for number, row in enumerate(rows, 1)
    ]
