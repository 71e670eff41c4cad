"""Rows of Parquet files, WebDataset shards, and `datasets` tables in memory, on disk or the Hub."""

import glob
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable, UsageError, VlmcompError
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.memo import file_stamp
from pytest_vlmcomp.files.storage import digest_of, write_text
from pytest_vlmcomp.files.text_files import IMAGE_ENDINGS
from pytest_vlmcomp.sources import hub
from pytest_vlmcomp.sources.downloads import announce, made_once
from pytest_vlmcomp.sources.parquet import BATCH_ROWS, parquet_batches
from pytest_vlmcomp.tables.cells import picture_or_path, plain, stored_picture, tables_home
from pytest_vlmcomp.tables.columns import IMAGES, Columns, TableRow, check_row_count
from pytest_vlmcomp.tables.reference import TableRef

_Reader = Callable[[Path, Columns], Iterable[TableRow]]


def _cached(kind: str, read: _Reader, path: Path, columns: Columns) -> list[TableRow]:
    def checked() -> Iterator[TableRow]:
        try:
            yield from read(path, columns)
        except VlmcompError:
            raise
        except Exception as error:  # The libraries pass on whatever their readers raise.
            raise UsageError(f"Cannot read {path} as {kind}: {error}") from error

    stamps = [file_stamp(file) for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    return _unpacked([str(path), stamps], columns, checked)


def _unpacked(
    key: object, columns: Columns, read: Callable[[], Iterable[TableRow]]
) -> list[TableRow]:
    """The rows that `read` gives, which is called again only when `key` changes."""

    def unpack() -> object:
        def saved(cell: object) -> object:
            return {"stored": Path(cell.location).name} if isinstance(cell, Picture) else cell

        rows = [(row.place, {n: saved(cell) for n, cell in row.cells.items()}) for row in read()]
        return {"rows": rows, "unused": columns.unused}

    def restore(index: Any) -> list[TableRow]:
        for _, cells in index["rows"]:
            for name in cells.keys() & IMAGES:
                if isinstance(cells[name], dict):
                    cells[name] = stored_picture(cells[name]["stored"])
                    Path(cells[name].location).stat()  # Someone may have cleaned the cache.
        columns.unused.update(index["unused"])
        return [TableRow(*row) for row in index["rows"]]

    name = digest_of([key, columns.mapped, columns.needs_false])
    return made_once(tables_home() / f"{name}.json", unpack, restore)


def _parquet_rows(path: Path, columns: Columns) -> Iterator[TableRow]:
    import pyarrow.parquet

    check_row_count(pyarrow.parquet.read_metadata(path).num_rows, path)
    return _batch_rows(str(path), parquet_batches(path), columns)


def _saved_rows(folder: Path, columns: Columns) -> Iterator[TableRow]:
    from datasets import load_from_disk

    return read_dataset(load_from_disk(str(folder)), str(folder), columns)


def _shard_rows(path: Path, columns: Columns) -> Iterator[TableRow]:
    """`columns` may name the ending of the shard's images or of its captions."""
    from datasets import Features, Value
    from datasets.packaged_modules.webdataset.webdataset import WebDataset

    Columns((), columns.needs_false).find(["image", "caption"], str(path))
    mapped = dict(columns.mapped)
    usual = [ending[1:] for ending in (*IMAGE_ENDINGS, *map(str.upper, IMAGE_ENDINGS))]
    images = [mapped["image"]] if "image" in mapped else usual
    captions = [mapped["caption"]] if "caption" in mapped else ["caption", "txt"]
    # Without features, the library refuses a shard whose first samples differ in their files.
    features = Features(dict.fromkeys(["__key__", *images, *captions], Value("binary")))
    shard = WebDataset(data_files=[glob.escape(str(path))], features=features)
    for sample in shard.as_streaming_dataset("train"):
        image, caption = (next(filter(None, map(sample.get, e)), None) for e in (images, captions))
        if image:
            cells = {"image": picture_or_path(image), "caption": plain(caption)}
            yield TableRow(f"{path.name}/{plain(sample['__key__'])}", cells)


read_parquet = partial(_cached, "Parquet", _parquet_rows)
read_saved = partial(_cached, "a saved data set", _saved_rows)
read_shard = partial(_cached, "a WebDataset shard", _shard_rows)


def read_hub(ref: TableRef, columns: Columns) -> list[TableRow]:
    repo, config = ref.hub_parts()

    def choose(sizes: dict[str, int]) -> str:
        check_row_count(sizes[split := ref.choose_split(sizes)], ref.location)
        return split

    def download() -> Iterator[TableRow]:
        with hub.asking_hub(ref.location):
            announce(f"Downloading {ref.location} at commit {commit:.12}")
            table = hub.hub_split(repo, config, commit, choose)
            fetch = partial(hub.hub_image, repo, commit)
            yield from read_dataset(table, ref.location, columns, fetch)

    # Remembers the last commit that was fetched whole, for runs without a network.
    pointer = tables_home() / f"{digest_of([ref.location, ref.revision, ref.split])}.commit"
    fetched = pointer.read_text(encoding="ascii") if pointer.exists() else None
    commit = _commit(ref, fetched)
    rows = _unpacked([ref.location, commit, ref.split], columns, download)
    if commit != fetched:
        write_text(pointer, commit)
    return rows


def _commit(ref: TableRef, fetched: str | None) -> str:
    if ref.revision and re.fullmatch(r"[0-9a-f]{40}", ref.revision):
        return ref.revision
    try:
        with hub.asking_hub(ref.location):
            return hub.hub_commit(ref.hub_parts()[0], ref.revision)
    except DataUnavailable as error:
        if not fetched:
            hint = "Check its name and revision. For a private or gated set, run `hf auth login`."
            raise DataUnavailable(f"{error} {hint}") from error
        announce(f"Not checking the Hub: using {ref.location} as of commit {fetched:.12}")
        return fetched


def read_dataset(
    table: Any, source: str, columns: Columns, fetch: Callable[[str], bytes] | None = None
) -> Iterator[TableRow]:
    """`fetch` gives the bytes of an image that a cell names by its path."""
    from datasets import ClassLabel

    def translate(ours: str, theirs: str, cell: Any) -> object:
        if isinstance(table.features[theirs], ClassLabel):
            return table.features[theirs].int2str(cell) if cell >= 0 else None
        if fetch and ours in IMAGES and isinstance(cell := picture_or_path(cell), str):
            return cell if re.match("$|https?://", cell) else fetch(cell)
        return cell

    check_row_count(len(table), source)
    return _batch_rows(source, table.with_format("arrow").iter(BATCH_ROWS), columns, translate)


def _batch_rows(
    source: str,
    batches: Iterable[Any],
    columns: Columns,
    translate: Callable[[str, str, Any], object] = lambda ours, theirs, cell: cell,
) -> Iterator[TableRow]:
    rows = ((batch, index) for batch in batches for index in range(len(batch)))
    names: dict[str, str] = {}
    for number, (batch, index) in enumerate(rows, 1):
        if not names:
            header = batch.column_names
            names = {ours: header[i] for ours, i in columns.find(header, source).items()}
        cells = {}
        for ours, theirs in names.items():
            try:
                cell = batch[theirs][index].as_py()
                cell = None if cell is None else translate(ours, theirs, cell)
                cells[ours] = picture_or_path(cell) if ours in IMAGES else plain(cell)
            except ValueError as error:
                cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
                raise UsageError(f"{source}, row {number}: {ours}: {cause}.") from error
        yield TableRow(f"row {number}", cells)
