"""Rows of Parquet files, WebDataset shards, and `datasets` tables in memory, on disk or the Hub."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable, UsageError, VlmcompError
from pytest_vlmcomp.examples.picture import Picture
from pytest_vlmcomp.files.memo import file_stamp
from pytest_vlmcomp.files.storage import digest_of, write_text
from pytest_vlmcomp.files.text_files import IMAGE_ENDINGS
from pytest_vlmcomp.sources.downloads import announce, asking_hub, made_once
from pytest_vlmcomp.sources.parquet import BATCH_ROWS, parquet_batches
from pytest_vlmcomp.tables.cells import picture_or_path, plain, stored_picture, tables_home
from pytest_vlmcomp.tables.columns import IMAGES, Columns, TableRow, check_row_count
from pytest_vlmcomp.tables.reference import TableRef


def read_file(path: Path, columns: Columns) -> list[TableRow]:
    """A Parquet file, a WebDataset shard, or a folder that `save_to_disk` wrote."""
    if path.is_dir():
        kind, read, files = "a saved data set", _saved_rows, sorted(path.iterdir())
    elif path.suffix.lower() == ".tar":
        kind, read, files = "a WebDataset shard", _shard_rows, [path]
    else:
        kind, read, files = "Parquet", _parquet_rows, [path]
    try:
        return _unpacked([str(path), [*map(file_stamp, files)]], columns, read(path, columns))
    except VlmcompError:
        raise
    except Exception as error:  # The libraries pass on whatever their readers raise.
        raise UsageError(f"Cannot read {path} as {kind}: {error}") from error


def _parquet_rows(path: Path, columns: Columns) -> Iterator[TableRow]:
    import pyarrow.parquet

    check_row_count(pyarrow.parquet.read_metadata(path).num_rows, path)
    yield from _batch_rows(str(path), parquet_batches(path), columns, {})


def _saved_rows(path: Path, columns: Columns) -> Iterator[TableRow]:
    from datasets import load_from_disk

    yield from read_dataset(load_from_disk(str(path)), str(path), columns)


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
            yield f"{path.name}/{plain(sample['__key__'])}", cells


def read_hub(ref: TableRef, columns: Columns) -> list[TableRow]:
    # Remembers the last commit that was fetched whole, for runs without a network.
    pointer = tables_home() / f"{digest_of([ref.location, ref.revision, ref.split])}.commit"
    fetched = pointer.read_text(encoding="ascii") if pointer.exists() else None
    commit = _hub_commit(ref, fetched)
    rows = _unpacked([ref.location, commit, ref.split], columns, _hub_rows(ref, commit, columns))
    if commit != fetched:
        write_text(pointer, commit)
    return rows


def _hub_commit(ref: TableRef, fetched: str | None) -> str:
    repo, _ = ref.hub_parts()
    if ref.revision and re.fullmatch(r"[0-9a-f]{40}", ref.revision):
        return ref.revision
    try:
        with asking_hub(ref.location):
            from huggingface_hub import HfApi

            return str(HfApi().dataset_info(repo, revision=ref.revision, timeout=10).sha)
    except DataUnavailable as error:
        if not fetched:
            hint = "Check its name and revision. For a private or gated set, run `hf auth login`."
            raise DataUnavailable(f"{error} {hint}") from error
        announce(f"Not checking the Hub: using {ref.location} as of commit {fetched:.12}")
        return fetched


def _hub_rows(ref: TableRef, commit: str, columns: Columns) -> Iterator[TableRow]:
    repo, config = ref.hub_parts()
    with asking_hub(ref.location):
        import datasets

        announce(f"Downloading {ref.location} at commit {commit:.12}")
        builder = datasets.load_dataset_builder(repo, config, revision=commit)
        files = {str(split): list(paths) for split, paths in builder.config.data_files.items()}
        split = ref.choose_split(files)
        if split in (builder.info.splits or ()):
            check_row_count(builder.info.splits[split].num_examples, ref.location)
        # Left to itself, the library downloads every split, a large training set included.
        only = {"data_files": {split: files[split]}, "verification_mode": "no_checks"}
        table = datasets.load_dataset(repo, config, revision=commit, split=split, **only)
        for place, row in read_dataset(table, ref.location, columns):
            for column in row.keys() & IMAGES:
                if isinstance(row[column], str) and not re.match("$|https?://", row[column]):
                    try:
                        row[column] = picture_or_path(_hub_image(repo, commit, row[column]))
                    except ValueError as error:
                        raise UsageError(f"{ref.location}, {place}: {column}: {error}.") from error
            yield place, row


def _hub_image(repo: str, commit: str, path: str) -> bytes:
    """A file that `datasets` fetched, or a path in the repository."""
    from datasets import config
    from datasets.utils.file_utils import xopen
    from huggingface_hub import constants, hf_hub_download

    # A cell is someone else's text, so it may name only what the libraries have downloaded.
    archive = Path(os.path.normpath(path.rpartition("::")[2]))
    if any(archive.is_relative_to(d) for d in (constants.HF_HUB_CACHE, config.HF_DATASETS_CACHE)):
        with xopen(path, "rb") as file:
            return bytes(file.read())
    name = path.removeprefix(f"hf://datasets/{repo}@{commit}/")
    return Path(hf_hub_download(repo, name, repo_type="dataset", revision=commit)).read_bytes()


def read_dataset(table: Any, source: str, columns: Columns) -> Iterator[TableRow]:
    from datasets import ClassLabel

    check_row_count(len(table), source)
    labels = {name: kind for name, kind in table.features.items() if isinstance(kind, ClassLabel)}
    return _batch_rows(source, table.with_format("arrow").iter(BATCH_ROWS), columns, labels)


def _batch_rows(
    source: str, batches: Iterable[Any], columns: Columns, labels: Mapping[str, Any]
) -> Iterator[TableRow]:
    """`labels` has the ClassLabel of each column whose numbers stand for names."""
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
                if theirs in labels and cell is not None:
                    cell = labels[theirs].int2str(cell) if cell >= 0 else None
                cells[ours] = picture_or_path(cell) if ours in IMAGES else plain(cell)
            except ValueError as error:
                cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
                raise UsageError(f"{source}, row {number}: {ours}: {cause}.") from error
        yield f"row {number}", cells


def _unpacked(key: object, columns: Columns, rows: Iterator[TableRow]) -> list[TableRow]:
    """Keeps the rows in the cache. The generator `rows` runs only if `key` is new."""

    def saved(cell: object) -> object:
        return {"stored": Path(cell.location).name} if isinstance(cell, Picture) else cell

    def unpack() -> object:
        kept = [(place, {name: saved(cell) for name, cell in row.items()}) for place, row in rows]
        return {"rows": kept, "unused": columns.unused}

    def restore(index: Any) -> list[TableRow]:
        for _, row in index["rows"]:
            for name in row.keys() & IMAGES:
                if isinstance(row[name], dict):
                    row[name] = stored_picture(row[name]["stored"])
                    Path(row[name].location).stat()  # Someone may have cleaned the cache.
        columns.unused.update(index["unused"])
        return list(index["rows"])

    name = digest_of([key, columns.mapped, columns.needs_false])
    return made_once(tables_home() / f"{name}.json", unpack, restore)
