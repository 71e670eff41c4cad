"""A model's files, on disk or at one commit on the Hub, and their fingerprint."""

import json
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.memo import file_stamp, memo_file, remembered
from pytest_vlmcomp.files.redaction import redact
from pytest_vlmcomp.files.storage import digest_of, file_digest
from pytest_vlmcomp.wording import seen_from

WEIGHT_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".npz")
SETTLED_NS = 3_000_000_000
"""Longer than the coarsest file system's clock tick, which is two seconds."""
SMALL_BYTES = 1_000_000
"""Below this, hashing costs no more than looking the hash up."""

# Trainers leave these beside the weights. No loader reads them, and some are very large.
_TRAINING_FILES = (
    ".*",
    "*.log",
    "*.md",
    "events.out.*",
    "optimizer.*",
    "rng_state*",
    "scaler.pt",
    "scheduler.*",
    "trainer_state.json",
    "training_args.bin",
)


@dataclass(frozen=True, slots=True)
class Checkpoint:
    location: str
    """An absolute path or a Hub id."""
    revision: str | None = None
    names: tuple[str, ...] = field(default=(), compare=False)
    """The names that its weights may have, in order of preference. Empty for a single file."""

    def __str__(self) -> str:
        shown = seen_from(Path.cwd(), Path(self.location)) if self.is_local else self.location
        return f"{shown}@{self.revision}" if self.revision and not self.is_local else str(shown)

    @property
    def is_local(self) -> bool:
        return Path(self.location).is_absolute()

    @property
    def commit(self) -> str | None:
        return None if self.is_local else _commit(self.location, self.revision)

    def file(self, name: str) -> Path | None:
        """Download the file if need be. None if the checkpoint has none of that name."""
        if self.is_local:
            path = self._folder() / name
            return path if path.is_file() else None
        from huggingface_hub import errors, hf_hub_download

        commit = self.commit
        try:
            return Path(hf_hub_download(self.location, name, revision=commit))
        except errors.EntryNotFoundError:
            return None
        except Exception as error:
            raise _hub_error(self.location, error) from error

    def first(self, names: Iterable[str]) -> Path | None:
        return next(filter(None, map(self.file, names)), None)

    def read_json(self, name: str) -> dict[str, Any] | None:
        path = self.file(name)
        return None if path is None else _read_object(path)

    def weight_files(self) -> list[Path]:
        """The files that hold its weights, downloaded if need be."""
        if not self.names:
            return [Path(self.location)]
        first = self.first(self.names)
        return list(filter(None, map(self.file, sorted(shards_of(first))))) if first else []

    def is_on_disk(self) -> bool:
        """True if its weights need no download. Does not use the network."""
        if self.is_local:
            return Path(self.location).exists()
        from huggingface_hub import try_to_load_from_cache as cached

        found = (cached(self.location, name, revision=self.revision) for name in self.names)
        # An index arrives first, so a download that was cut short leaves one behind.
        return any(
            all((Path(path).parent / shard).is_file() for shard in shards_of(Path(path)))
            for path in found
            if isinstance(path, str)
        )

    def download_size(self) -> int | None:
        """The bytes of its weights on the Hub. None if the Hub does not say."""
        from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

        with suppress(Exception):  # Loading reports whatever is wrong.
            for name in self.names:
                if name.endswith(".index.json") and (index := self.read_json(name)):
                    return int(index["metadata"]["total_size"])
                with suppress(errors.EntryNotFoundError):
                    url = hf_hub_url(self.location, name, revision=self.commit)
                    return get_hf_file_metadata(url).size
        return None

    def fingerprint(self) -> str:
        """The Hub commit, or a digest of the content. It holds no local path."""
        if not self.is_local:
            return f"{self.location}@{self.commit}"
        if Path(self.location).is_file():
            return f"sha256:{remembered_digest(Path(self.location))}"
        folder = self._folder()
        files = {*folder.iterdir(), *folder.glob("additional_chat_templates/*")}
        for index in folder.glob("*.index.json"):  # Shards may lie in other folders.
            files.update(folder / name for name in shards_of(index))
        digests = sorted((p.name, remembered_digest(p)) for p in _loadable(files) if p.is_file())
        return f"sha256:{digest_of(digests)}"

    def saved_inside(self) -> list[str]:
        """The names of a local folder's weight files, in numeric order."""
        inside = _loadable(self._folder().iterdir()) if self.is_local else ()
        return sorted((p.name for p in inside if p.suffix in WEIGHT_SUFFIXES), key=numeric_order)

    def _folder(self) -> Path:
        folder = Path(self.location)
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Name the checkpoint's folder.")
        if not folder.is_dir():
            raise UsageError(f"The model folder {folder} does not exist.")
        return folder


def id_or_path(text: str, folder: Path) -> str:
    """An absolute path if the text is or looks like one, and otherwise the Hub id unchanged."""
    is_path = text.startswith((".", "~")) or Path(text).is_absolute() or (folder / text).exists()
    return absolute(text, folder) if is_path else text


def absolute(text: str, folder: Path) -> str:
    # Not resolve(): a link into the Hub's cache would lose its name and suffix.
    return os.path.abspath(folder / os.path.expanduser(text))  # noqa: PTH100, PTH111


def numeric_order(name: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def shards_of(path: Path) -> set[str]:
    """The files that an index lists. Any other file is its own only shard."""
    is_index = path.name.endswith(".index.json")
    return set(_read_object(path).get("weight_map", {}).values()) if is_index else {path.name}


def remembered_digest(path: Path) -> str:
    """A file's SHA-256. That of a large file is kept between runs, until the file changes."""

    def digest() -> str:
        found = file_digest(path)
        if file_stamp(path) != stamp:
            raise UsageError(f"{path} is being written. Run again when it is complete.")
        return found

    try:
        stamp = _, size, *times = file_stamp(path)
        # A file changed within the current clock tick can change again and keep its stamp.
        if size < SMALL_BYTES or time.time_ns() - max(times) <= SETTLED_NS:
            return digest()
        return str(remembered(memo_file("sha256", str(path.resolve()), stamp), digest))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def _loadable(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if not any(map(path.match, _TRAINING_FILES))]


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise UsageError(f"Cannot read {path}: it is not a JSON object.")
    return content


@cache  # So that a process loads the very commit that it fingerprinted.
def _commit(repository: str, revision: str | None) -> str:
    from huggingface_hub import resolve_revision

    try:
        found = resolve_revision(repository, revision=revision, local_files_only=is_offline())
    except Exception as error:
        raise _hub_error(repository, error) from error
    return str(found.resolved)


def is_offline() -> bool:
    from huggingface_hub import is_offline_mode

    return is_offline_mode()


def not_downloaded(repository: str) -> UsageError:
    return UsageError(
        f"{repository} has not been downloaded, and HF_HUB_OFFLINE forbids it. Unset that, or run "
        f"`hf download {repository}` where there is a network and copy HF_HOME here."
    )


def _hub_error(repository: str, error: Exception) -> UsageError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        fault = "is gated. Accept its terms on the Hugging Face Hub and set HF_TOKEN"
    elif isinstance(error, errors.RevisionNotFoundError):
        fault = "has no such revision on the Hugging Face Hub"
    elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        fault = "is neither a folder nor a model on the Hub. A private model needs HF_TOKEN"
    elif is_offline():
        return not_downloaded(repository)
    else:
        cause = redact(str(error.__cause__ or error)).strip().partition("\n")[0]
        fault = f"cannot be downloaded ({cause}). Check the network, or name a local folder"
    return UsageError(f"{repository} {fault}.")
