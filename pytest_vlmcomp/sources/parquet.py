"""Benchmarks that are published as Parquet files, unpacked once into rows and image files."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pytest_vlmcomp.errors import DataUnavailable, UsageError
from pytest_vlmcomp.files.memo import file_stamp
from pytest_vlmcomp.files.storage import digest_of, write_bytes
from pytest_vlmcomp.sources.annotations import require_count
from pytest_vlmcomp.sources.downloads import HUB_URL, asking_hub, data_home, fetch, made_once

BATCH_ROWS = 64
"""Few, because every row carries a whole photo."""

T = TypeVar("T")
_PLAIN_NAME = re.compile(r"[\w-]{1,100}\.\w{1,5}", re.ASCII)
_TEST_SHARD = re.compile(r"(.*[/_.-])?test([/_.-].*)?\.parquet")


def parquet_batches(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield from file.iter_batches(BATCH_ROWS)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path.name} is damaged ({error})") from error


@dataclass(frozen=True, slots=True)
class HubCopy:
    """A data set's test split on the Hub."""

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

    def read(self, parse: Callable[[Any], T], own: Sequence[Path] = ()) -> tuple[T, Path]:
        """Read the user's `own` files, or else download them.

        `parse` gets rows whose image columns name files in the folder that is returned.
        """
        stamps = [(str(path.absolute()), file_stamp(path)) for path in own]
        folder = data_home() / "parquet" / digest_of(stamps) if own else self.folder

        def unpack() -> object:
            try:
                rows = self._unpack(own or self._downloaded(), folder / "images", parse)
                if not own:
                    require_count(len(rows), self.rows)
            except ValueError as error:
                shutil.rmtree(folder, ignore_errors=True)
                if own:
                    raise UsageError(f"Cannot use {own[0].parent}: {error}.") from error
                raise DataUnavailable(f"Passed over {self.label}: {error}.") from error
            shutil.rmtree(folder / "shards", ignore_errors=True)
            return {"rows": rows}

        parsed = made_once(folder / "rows.json", unpack, lambda index: parse(index["rows"]))
        return parsed, folder / "images"

    def _downloaded(self) -> Iterator[Path]:
        """The test split's files in order, each verified by the checksum that the Hub lists."""
        with asking_hub(self.repo):
            from huggingface_hub import HfApi

            tree = HfApi().list_repo_tree(
                self.repo, revision=self.revision, repo_type="dataset", recursive=True
            )
            shards = {file.path: file for file in tree if _TEST_SHARD.fullmatch(file.path)}
        if not shards:
            raise ValueError("it has no Parquet files for the test split")
        for number, path in enumerate(sorted(shards)):
            url = HUB_URL.format(self.repo, self.revision, path)
            sha256 = getattr(getattr(shards[path], "lfs", None), "sha256", None)
            yield fetch(url, self.folder / "shards" / f"{number}.parquet", sha256)

    def _unpack(self, shards: Iterable[Path], folder: Path, parse: Callable[[Any], T]) -> list[Any]:
        rows: list[object] = []
        digests: dict[str, str] = {}
        for batch in (batch for shard in shards for batch in parquet_batches(shard)):
            for row in batch.to_pylist():
                names = {c: _keep_image(row, c, folder, digests) for c in self.image_columns}
                rows.append(row | names)
            # A copy that lacks a column is passed over before its other shards are downloaded.
            if len(rows) <= BATCH_ROWS:
                parse(rows)
            if len(rows) > self.rows:
                raise ValueError(f"it has more than {self.rows:,} rows")
            if self.most_images and len(set(digests.values())) > self.most_images:
                raise ValueError("its images are already cropped")
        if not rows:
            raise ValueError("it has no rows to score")
        parse(rows)
        return rows


def _keep_image(row: dict[str, Any], column: str, folder: Path, digests: dict[str, str]) -> str:
    """Write the image under its own name if no other has that, else under its digest."""
    if not isinstance(cell := row.get(column), dict) or not cell.get("bytes"):
        raise ValueError(f"it has no images in a column {column!r}")
    digest = hashlib.sha256(cell["bytes"]).hexdigest()
    name = str(cell.get("path")).rpartition("/")[2]
    # In lower case, because some file systems take A.jpg and a.jpg for one file.
    if not _PLAIN_NAME.fullmatch(name) or digests.get(name.lower(), digest) != digest:
        name = digest[:32]
    if name.lower() not in digests or not (folder / name).exists():
        write_bytes(folder / name, cell["bytes"])
    digests[name.lower()] = digest
    return name
