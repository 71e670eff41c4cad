"""Pinned copies on the Hugging Face Hub, unpacked once into image files and a list of rows."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pytest_vlmcomp.benchmarks.annotations import require_count
from pytest_vlmcomp.benchmarks.downloads import (
    Check,
    Download,
    announce,
    data_home,
    fetch,
    locked,
    require_online,
)
from pytest_vlmcomp.benchmarks.example import Subset
from pytest_vlmcomp.benchmarks.sources import Source
from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.files.atomic import write_text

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
    def download(target: Path, check: Check) -> Path:
        if target.is_file():
            return target
        require_online()
        import huggingface_hub
        from huggingface_hub.utils import build_hf_headers

        if huggingface_hub.is_offline_mode():
            raise DataUnavailable("HF_HUB_OFFLINE forbids downloads from the Hub.")
        url = huggingface_hub.hf_hub_url(
            repo, path, repo_type="dataset", revision=revision, endpoint=_endpoint()
        )
        return fetch(url, target, sha256, check=check, headers=build_hf_headers())

    return download


def _endpoint() -> str | None:
    return os.environ.get("HF_ENDPOINT", "").rstrip("/") or None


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
    for number, (path, sha256) in enumerate(_list_shards(copy)):
        download = from_hub(copy.repo, copy.revision, path, sha256)
        shard = download(copy.folder / "shards" / f"{number}.parquet", _check_parquet)
        announce(f"Unpacking {path} of {copy.label}")
        yield from _read_parquet(shard)


def _list_shards(copy: HubCopy) -> list[tuple[str, str | None]]:
    """Each shard's path, with its SHA-256 where the Hub records one."""
    from huggingface_hub import HfApi, RepoFile
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

    try:
        entries = list(
            HfApi(endpoint=_endpoint()).list_repo_tree(
                copy.repo, repo_type="dataset", revision=copy.revision, recursive=True
            )
        )
    except OfflineModeIsEnabled as error:
        raise DataUnavailable("HF_HUB_OFFLINE forbids downloads from the Hub.") from error
    except HfHubHTTPError as error:
        status = error.response.status_code
        raise DataUnavailable(f"Could not list {copy.label}: HTTP {status}.") from error
    # The Hub client's transport errors share no public base class across its versions.
    except Exception as error:
        raise DataUnavailable(
            f"Could not list {copy.label}: no usable answer ({type(error).__name__})."
        ) from error
    shards = sorted(
        (entry.path, entry.lfs.sha256 if entry.lfs else None)
        for entry in entries
        if isinstance(entry, RepoFile) and _TEST_SHARD.fullmatch(entry.path)
    )
    if not shards:
        raise ValueError("it has no Parquet files for the test split")
    return shards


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
            str(path), batch_size=64, cache_dir=str(path.parent)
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
        self._digest_by_name: dict[str, str] = {}

    def add(self, column: str, cell: object) -> str:
        if not isinstance(cell, dict) or not isinstance(cell.get("bytes"), bytes):
            raise ValueError(f"it has no images in a column {column!r}")
        digest = hashlib.sha256(cell["bytes"]).hexdigest()
        name = str(cell.get("path")).rpartition("/")[2]
        if (
            not _PLAIN_NAME.fullmatch(name)
            or self._digest_by_name.get(name.lower(), digest) != digest
        ):
            name = digest[:32]
        if name.lower() not in self._digest_by_name or not (self._folder / name).exists():
            self._folder.mkdir(exist_ok=True)
            (self._folder / name).write_bytes(cell["bytes"])
        self._digest_by_name[name.lower()] = digest
        self.digests.add(digest)
        return name
