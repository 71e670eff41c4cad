"""Pinned copies on the Hugging Face Hub, unpacked once into image files and a list of rows."""

import glob
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import AliasPath, BaseModel, Field, TypeAdapter

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.examples.example import Subset
from pytest_vlmcomp.files.atomic import write_text
from pytest_vlmcomp.sources.annotations import parse_json, require_count, validate
from pytest_vlmcomp.sources.downloads import (
    Check,
    Download,
    announce,
    data_home,
    fetch,
    locked,
    require_online,
)
from pytest_vlmcomp.sources.routes import Source

Row = TypeVar("Row")

_FORMAT = 1
_TEST_SHARD = re.compile(r"(^|.*[/_.-])test([/_.-].*)?\.parquet")
_PLAIN_NAME = re.compile(r"[\w-]{1,100}\.\w{1,5}", re.ASCII)


@dataclass(frozen=True, slots=True)
class HubCopy:
    """The test split of a data set in Parquet files."""

    repo: str
    revision: str
    image_columns: tuple[str, ...]
    rows: int
    most_images: int | None = None
    """More distinct images than this means that the copy has already cropped them."""

    @property
    def label(self) -> str:
        return f"{self.repo}@{self.revision[:7]}"

    @property
    def folder(self) -> Path:
        return data_home() / "hub" / self.repo.replace("/", "--") / self.revision


class _Entry(BaseModel):
    """A file in the Hub's listing. Large files come with their checksum."""

    path: str
    sha256: str | None = Field(default=None, validation_alias=AliasPath("lfs", "oid"))


_LISTING = TypeAdapter(list[_Entry])


def hub_source(
    copy: HubCopy,
    parse: Callable[[object], list[Row]],
    build: Callable[[list[Row], Path], Subset],
) -> Source:
    """`parse` gets rows whose image columns hold file names; `build` gets the files' folder too."""
    row_list = copy.folder / "rows.json"

    def read() -> Subset:
        if not row_list.is_file():
            require_online()
            with locked(copy.folder):
                if not row_list.is_file():
                    rows = _unpack(copy, parse)
                    # Columns that JSON cannot hold are none that a benchmark reads.
                    text = json.dumps({"format": _FORMAT, "rows": rows}, default=lambda _: None)
                    write_text(row_list, text)
                    shutil.rmtree(copy.folder / "shards")
        try:
            parsed = parse(json.loads(row_list.read_bytes())["rows"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataUnavailable(
                f"Cannot use {row_list}: {error}. Delete it to download it again."
            ) from error
        return build(parsed, copy.folder / "images")

    return Source(copy.label, row_list.is_file, read)


def from_hub(repo: str, revision: str, path: str, sha256: str | None = None) -> Download:
    return partial(_fetch, f"datasets/{repo}/resolve/{revision}/{quote(path)}", sha256)


def _fetch(address: str, sha256: str | None, target: Path, check: Check) -> Path:
    """Unlike the Hub's own client, this gives up quickly when there is no network."""
    if target.is_file():
        return target
    require_online()
    from huggingface_hub import constants, get_token

    if constants.HF_HUB_OFFLINE:
        raise DataUnavailable("The data is not on disk, and HF_HUB_OFFLINE forbids downloads.")
    endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
    token = get_token()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return fetch(f"{endpoint}/{address}", target, sha256, check=check, headers=headers)


def _unpack(copy: HubCopy, parse: Callable[[object], object]) -> list[dict[str, Any]]:
    images = _ImageFiles(copy.folder / "images")
    rows: list[dict[str, Any]] = []
    try:
        for row in _rows_of(copy):
            for column in copy.image_columns:
                row[column] = images.add(column, row.get(column))
            rows.append(row)
            # A copy that lacks a column is passed over before its other shards are downloaded.
            if len(rows) == 1:
                parse(rows)
            if len(rows) > copy.rows:
                raise ValueError(f"it has more than {copy.rows:,} rows")
            if copy.most_images is not None and len(images.digests) > copy.most_images:
                raise ValueError("its images are already cropped")
        parse(rows)
        require_count(len(rows), copy.rows)
    except ValueError as error:
        shutil.rmtree(copy.folder, ignore_errors=True)
        raise DataUnavailable(f"Passed over {copy.label}: {error}.") from error
    return rows


def _rows_of(copy: HubCopy) -> Iterator[dict[str, Any]]:
    for number, entry in enumerate(_list_shards(copy)):
        download = from_hub(copy.repo, copy.revision, entry.path, entry.sha256)
        shard = download(copy.folder / "shards" / f"{number}.parquet", _check_parquet)
        announce(f"Unpacking {entry.path} of {copy.label}")
        yield from _read_parquet(shard)


def _list_shards(copy: HubCopy) -> list[_Entry]:
    address = f"api/datasets/{copy.repo}/tree/{copy.revision}?recursive=true"
    listing = _fetch(address, None, copy.folder / "shards" / "listing.json", _read_listing)
    shards = [entry for entry in _read_listing(listing) if _TEST_SHARD.fullmatch(entry.path)]
    # What a gated data set lists can depend on the token, so the next attempt asks again.
    listing.unlink()
    if not shards:
        raise ValueError("it has no Parquet files for the test split")
    return sorted(shards, key=lambda entry: entry.path)


def _read_listing(path: Path) -> list[_Entry]:
    return validate(_LISTING, parse_json(path.read_text(encoding="utf-8")))


def _check_parquet(path: Path) -> None:
    import pyarrow.parquet

    try:
        pyarrow.parquet.read_metadata(path)
    except (OSError, ValueError) as error:
        raise ValueError("it is not a whole Parquet file") from error


def _read_parquet(path: Path) -> Iterator[dict[str, Any]]:
    import datasets

    try:
        # Small batches, because every row carries a whole photo.
        table = datasets.IterableDataset.from_parquet(
            glob.escape(str(path)), batch_size=64, cache_dir=str(path.parent)
        )
        for batch in table.with_format("arrow").iter(batch_size=64):
            yield from batch.to_pylist()
    except OSError as error:
        raise ValueError(f"a Parquet file is damaged ({error})") from error


class _ImageFiles:
    """Writes each image once, under its own name if it has a usable one, else under its digest."""

    def __init__(self, folder: Path) -> None:
        self.digests: set[str] = set()
        self._folder = folder
        self._written: set[str] = set()
        self._digest_by_name: dict[str, str] = {}

    def add(self, column: str, cell: object) -> str:
        if not isinstance(cell, dict) or not isinstance(cell.get("bytes"), bytes):
            raise ValueError(f"it has no images in a column {column!r}")
        digest = hashlib.sha256(cell["bytes"]).hexdigest()
        name = str(cell.get("path")).rpartition("/")[2]
        # In lower case, because some file systems take A.jpg and a.jpg for one file.
        is_free = self._digest_by_name.setdefault(name.lower(), digest) == digest
        if not (is_free and _PLAIN_NAME.fullmatch(name)):
            name = digest[:32]
        if name not in self._written:
            self._folder.mkdir(exist_ok=True)
            (self._folder / name).write_bytes(cell["bytes"])
            self._written.add(name)
        self.digests.add(digest)
        return name
