"""Data sets on the Hugging Face Hub: a benchmark's pinned copy, or whichever a user names."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from pydantic import AliasPath, BaseModel, Field, TypeAdapter

from pytest_vlmcomp.errors import DataUnavailable, UsageError, VlmcompError
from pytest_vlmcomp.files.storage import digest_of, write_bytes
from pytest_vlmcomp.sources import downloads
from pytest_vlmcomp.sources.annotations import Entries, Parse, require_count
from pytest_vlmcomp.sources.downloads import Check, Download, data_home, made_once, require_online

BATCH_ROWS = 64
"""Few, because every row carries a whole photo."""

T = TypeVar("T")
_PLAIN_NAME = re.compile(r"[\w-]{1,100}\.\w{1,5}", re.ASCII)


@dataclass(frozen=True, slots=True)
class HubCopy:
    """A data set's test split in Parquet files, each verified by its checksum."""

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


def read_copy(copy: HubCopy, parse: Parse[T]) -> tuple[Entries[T], Path]:
    """`parse` gets rows whose image columns name files in the folder that is returned."""

    def unpack() -> list[object]:
        try:
            rows = _unpack(_shards_of(copy), copy, copy.folder, parse)
            require_count(len(rows), copy.rows)
        except ValueError as error:
            shutil.rmtree(copy.folder, ignore_errors=True)
            raise DataUnavailable(f"Passed over {copy.label}: {error}.") from error
        shutil.rmtree(copy.folder / "shards")
        return rows

    return _unpacked(copy.folder, unpack, parse)


def read_shards(files: Sequence[Path], copy: HubCopy, parse: Parse[T]) -> tuple[Entries[T], Path]:
    """Like `read_copy`, for files that the user downloaded."""
    folder = data_home() / "parquet" / digest_of(list(map(stamp, files)))

    def unpack() -> list[object]:
        try:
            return _unpack(files, copy, folder, parse)
        except ValueError as error:
            raise UsageError(f"Cannot use {files[0].parent}: {error}.") from error

    return _unpacked(folder, unpack, parse)


def stamp(path: Path) -> list[object]:
    """Changes when the file does."""
    status = path.stat()
    return [str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def parquet_batches(path: Path, columns: Sequence[str] | None = None) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield from file.iter_batches(BATCH_ROWS, columns=columns)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} is damaged ({error})") from error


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
    headers = {"Authorization": f"Bearer {token}"} if (token := get_token()) else {}
    return downloads.fetch(f"{endpoint}/{address}", target, sha256, check=check, headers=headers)


def _unpacked(
    folder: Path, unpack: Callable[[], object], parse: Parse[T]
) -> tuple[Entries[T], Path]:
    rows = made_once(folder / "rows.json", lambda: {"rows": unpack()}, lambda i: parse(i["rows"]))
    return rows, folder / "images"


def _unpack(shards: Iterable[Path], copy: HubCopy, folder: Path, parse: Parse[T]) -> list[object]:
    rows: list[object] = []
    digests: dict[str, str] = {}
    for batch in (batch for shard in shards for batch in parquet_batches(shard)):
        for row in batch.to_pylist():
            rows.append(_keep_images(row, copy.image_columns, folder / "images", digests))
        # A copy that lacks a column is passed over before its other shards are downloaded.
        if len(rows) <= BATCH_ROWS:
            parse(rows)
        if len(rows) > copy.rows:
            raise ValueError(f"it has more than {copy.rows:,} rows")
        if copy.most_images and len(set(digests.values())) > copy.most_images:
            raise ValueError("its images are already cropped")
    parse(rows)
    return rows


def _keep_images(
    row: dict[str, Any], columns: Sequence[str], folder: Path, digests: dict[str, str]
) -> dict[str, Any]:
    """Write each image under its own name if it has a usable one, else under its digest."""
    for column in columns:
        if not isinstance(cell := row.get(column), dict) or not cell.get("bytes"):
            raise ValueError(f"it has no images in a column {column!r}")
        digest = hashlib.sha256(cell["bytes"]).hexdigest()
        name = str(cell.get("path")).rpartition("/")[2]
        # In lower case, because some file systems take A.jpg and a.jpg for one file.
        if not _PLAIN_NAME.fullmatch(name) or digests.get(name.lower(), digest) != digest:
            name = digest[:32]
        if name.lower() not in digests or not (folder / name).exists():
            write_bytes(folder / name, cell["bytes"])
        digests[name.lower()], row[column] = digest, name
    return row


def _shards_of(copy: HubCopy) -> Iterator[Path]:
    address = f"api/datasets/{copy.repo}/tree/{copy.revision}?recursive=true"
    listing = _fetch(address, None, copy.folder / "shards" / "listing.json", _read_listing)
    wanted = r"(.*[/_.-])?test([/_.-].*)?\.parquet"
    shards = [entry for entry in _read_listing(listing) if re.fullmatch(wanted, entry.path)]
    # What a gated data set lists can depend on the token, so the next attempt asks again.
    listing.unlink()
    if not shards:
        raise ValueError("it has no Parquet files for the test split")
    for number, entry in enumerate(sorted(shards, key=lambda entry: entry.path)):
        download = from_hub(copy.repo, copy.revision, entry.path, entry.sha256)
        shard = download(copy.folder / "shards" / f"{number}.parquet", _check_parquet)
        downloads.announce(f"Unpacking {entry.path} of {copy.label}")
        yield shard


def _read_listing(path: Path) -> list[_Entry]:
    try:
        return TypeAdapter(list[_Entry]).validate_json(path.read_bytes())
    except ValueError as error:
        raise ValueError("it is not valid JSON for a list of files") from error


def _check_parquet(path: Path) -> None:
    import pyarrow.parquet

    try:
        pyarrow.parquet.read_metadata(path)
    except (OSError, ValueError) as error:
        raise ValueError("it is not a whole Parquet file") from error


@contextmanager
def asking_hub(location: str) -> Iterator[None]:
    """Goes round the functions below. A user's set may have any layout, so `datasets` reads it."""
    require_online()
    try:
        yield
    except VlmcompError:
        raise
    except Exception as error:  # The clients pass on whatever their HTTP library raises.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise DataUnavailable(
            f"Cannot get {location}. Check its name and revision, and for a private or gated "
            f"set run `hf auth login`. The cause: {cause:.400}"
        ) from error


def hub_commit(repo: str, revision: str | None) -> str:
    from huggingface_hub import HfApi

    return str(HfApi().dataset_info(repo, revision=revision, timeout=10).sha)


def hub_split(
    repo: str, config: str | None, commit: str, choose: Callable[[dict[str, int]], str]
) -> Any:
    """A `datasets.Dataset`. `choose` gets the rows that each split declares, or 0."""
    import datasets

    builder = datasets.load_dataset_builder(repo, config, revision=commit)
    files = {str(split): list(paths) for split, paths in builder.config.data_files.items()}
    sizes = {name: split.num_examples for name, split in (builder.info.splits or {}).items()}
    split = choose({name: sizes.get(name, 0) for name in files})
    # Left to itself, the library downloads every split, a large training set included.
    only = {"data_files": {split: files[split]}, "verification_mode": "no_checks"}
    return datasets.load_dataset(repo, config, revision=commit, split=split, **only)


def hub_image(repo: str, commit: str, path: str) -> bytes:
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
