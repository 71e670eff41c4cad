"""Rows of a data set on the Hugging Face Hub."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable, UsageError, VlmcompError, unknown_name
from pytest_vlmcomp.files.atomic import write_text
from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.sources.downloads import announce, require_online
from pytest_vlmcomp.tables.columns import IMAGES, Columns, Row, check_row_count
from pytest_vlmcomp.tables.reference import HUB_SCHEME, TableRef
from pytest_vlmcomp.tables.unpacking import (
    BATCH_ROWS,
    arrow_cells,
    tables_home,
    unpack_once,
)

_LOCATION = re.compile(HUB_SCHEME + r"(?P<id>(?:\w[\w.-]*/)?\w[\w.-]*)(?::(?P<config>[^:]+))?")


def hub_parts(ref: TableRef) -> tuple[str, str | None]:
    """The data set's id, and its configuration if the location names one."""
    match = _LOCATION.fullmatch(ref.location)
    if not match:
        raise UsageError(f"{ref.location!r} is not hf:OWNER/NAME or hf:OWNER/NAME:CONFIG.")
    return match["id"], match["config"]


def read_hub(ref: TableRef, columns: Columns) -> list[Row]:
    # Remembers the last commit that was fetched whole, for runs without a network.
    pointer = tables_home() / f"{digest_of([ref.location, ref.revision, ref.split])}.commit"
    fetched = pointer.read_text(encoding="ascii") if pointer.exists() else None
    commit = _commit(ref, fetched)
    key = [ref.location, commit, ref.split, ref.columns]
    rows = unpack_once(key, lambda: _download(ref, commit, columns))
    if commit != fetched:
        write_text(pointer, commit)
    return rows


def _commit(ref: TableRef, fetched: str | None) -> str:
    if ref.revision and re.fullmatch(r"[0-9a-f]{40}", ref.revision):
        return ref.revision
    try:
        return _ask_for_commit(ref)
    except DataUnavailable:
        if not fetched:
            raise
        announce(f"Not checking the Hub: using {ref.location} as of commit {fetched:.12}")
        return fetched


def _ask_for_commit(ref: TableRef) -> str:
    repository, _ = hub_parts(ref)
    require_online()
    from huggingface_hub import HfApi

    try:
        return str(HfApi().dataset_info(repository, revision=ref.revision, timeout=10).sha)
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        raise _unavailable(ref, error) from error


def _download(ref: TableRef, commit: str, columns: Columns) -> Iterator[dict[str, Any]]:
    require_online()
    announce(f"Downloading {ref.location} at commit {commit:.12}")
    import datasets

    repository, config = hub_parts(ref)
    try:
        builder = datasets.load_dataset_builder(repository, config, revision=commit)
        files = {str(split): paths for split, paths in builder.config.data_files.items()}
        split = _choose_split(ref, list(files))
        if builder.info.splits and split in builder.info.splits:
            check_row_count(builder.info.splits[split].num_examples, ref.location)
        # Left to itself, the library downloads every split, a large training set included.
        table = datasets.load_dataset(
            repository,
            config,
            revision=commit,
            data_files={split: list(files[split])},
            split=split,
            verification_mode="no_checks",
        )
        check_row_count(len(table), ref.location)
        header = table.column_names
        sources = {n: header[i] for n, i in columns.find(header, ref.location).items()}
        features = {ours: table.features[theirs] for ours, theirs in sources.items()}
        for row in arrow_cells(table.with_format("arrow").iter(BATCH_ROWS), sources):
            for name, cell in row.items():
                if name in IMAGES and cell:
                    row[name] = _image_bytes(cell, repository, commit)
                elif isinstance(features[name], datasets.ClassLabel) and cell is not None:
                    row[name] = features[name].int2str(cell) if cell >= 0 else None
            yield row
    except VlmcompError:
        raise
    except Exception as error:
        raise _unavailable(ref, error) from error


def _choose_split(ref: TableRef, splits: Sequence[str]) -> str:
    if ref.split is None and len(splits) == 1:
        return splits[0]
    split = ref.split or "test"
    if split in splits:
        return split
    if ref.split is None:
        raise UsageError(f"{ref.location} has the splits {', '.join(splits)}. Pass split=NAME.")
    raise UsageError(f"{ref.location}: {unknown_name('split', split, splits)}")


def _image_bytes(cell: object, repository: str, commit: str) -> object:
    """An image is embedded, or a file that the library fetched, or a path in the repository."""
    from datasets import config
    from datasets.utils.file_utils import xopen
    from huggingface_hub import constants, hf_hub_download

    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if not isinstance(cell, str) or cell.startswith(("http://", "https://")):
        return cell
    # A cell is someone else's text, so it may name only what the libraries have downloaded.
    archive = Path(os.path.normpath(cell.rpartition("::")[2]))
    if any(archive.is_relative_to(d) for d in (constants.HF_HUB_CACHE, config.HF_DATASETS_CACHE)):
        with xopen(cell, "rb") as file:
            return file.read()
    name = cell.removeprefix(f"hf://datasets/{repository}@{commit}/")
    local = hf_hub_download(repository, name, repo_type="dataset", revision=commit)
    return Path(local).read_bytes()


def _unavailable(ref: TableRef, error: Exception) -> DataUnavailable:
    cause = " ".join(str(error).split()) or type(error).__name__
    return DataUnavailable(
        f"Cannot get {ref.location}. Check its name and revision, and for a private or gated "
        f"set run `hf auth login`. The cause: {cause:.400}"
    )
