"""Data sets on the Hugging Face Hub, through `huggingface_hub` and `datasets`."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import DataUnavailable, VlmcompError
from pytest_vlmcomp.sources.downloads import (
    Check,
    Download,
    announce,
    check_checksum,
    locked,
    require_online,
)


@contextmanager
def asking_hub(what: str) -> Iterator[None]:
    """Goes round calls of the libraries, which pass on whatever their HTTP client raises."""
    require_online()
    try:
        yield
    except VlmcompError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise DataUnavailable(f"Could not download {what}: {cause:.400}.") from error


def from_hub(repo: str, revision: str, path: str, sha256: str | None = None) -> Download:
    return partial(_fetch, repo, revision, path, sha256)


def _fetch(
    repo: str, revision: str, path: str, sha256: str | None, target: Path, check: Check
) -> Path:
    if target.is_file():
        return target
    require_online()
    with locked(target), asking_hub(f"{path} of {repo}"):
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

        if not target.is_file():
            where: dict[str, Any] = {"repo_type": "dataset", "revision": revision}
            # With no network this fails at once, where the download would retry for long.
            get_hf_file_metadata(hf_hub_url(repo, path, **where))
            announce(f"Downloading {path} of {repo}")
            drafts = target.with_name(f"{target.name}.part")
            try:
                draft = Path(hf_hub_download(repo, path, local_dir=drafts, **where))
                check_checksum(draft, sha256)
                check(draft)
                draft.replace(target)
            finally:
                shutil.rmtree(drafts, ignore_errors=True)
    return target


def shards_of_test_split(repo: str, revision: str) -> list[Download]:
    """Its Parquet files in order, each verified by the checksum that the Hub lists."""
    with asking_hub(repo):
        from huggingface_hub import HfApi

        tree = HfApi().list_repo_tree(repo, revision=revision, repo_type="dataset", recursive=True)
        checksums = {e.path: getattr(getattr(e, "lfs", None), "sha256", None) for e in tree}
    return [
        from_hub(repo, revision, path, sha256)
        for path, sha256 in sorted(checksums.items())
        if re.fullmatch(r"(.*[/_.-])?test([/_.-].*)?\.parquet", path)
    ]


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
