"""A folder of model files, on disk or at one commit on the Hub."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.digests import digest_of
from pytest_vlmcomp.models.weight_digests import remembered_digest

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
            raise _unreachable(self.location, error) from error

    def read_json(self, name: str) -> dict[str, Any] | None:
        path = self.file(name)
        return None if path is None else _read_object(path)

    def is_on_disk(self, *names: str) -> bool:
        """Whether any of these files is here already. Asks nothing of the network."""
        if self.is_local:
            return any((Path(self.location) / name).is_file() for name in names)
        from huggingface_hub import try_to_load_from_cache

        found = (try_to_load_from_cache(self.location, n, revision=self.revision) for n in names)
        return any(isinstance(path, str) and _has_its_shards(Path(path)) for path in found)

    def fingerprint(self) -> str:
        """Pins the content down, and names no path."""
        if not self.is_local:
            return f"{self.location}@{self.commit}"
        folder = self._folder()
        files = {*folder.iterdir(), *folder.glob("additional_chat_templates/*")}
        for index in folder.glob("*.index.json"):  # Shards may lie in other folders.
            shards = (self.read_json(index.name) or {}).get("weight_map", {})
            files.update(folder / name for name in shards.values())
        digests = sorted(
            (path.name, remembered_digest(path))
            for path in files
            if path.is_file() and not any(map(path.match, _TRAINING_FILES))
        )
        return f"sha256:{digest_of(digests)}"

    def _folder(self) -> Path:
        folder = Path(self.location)
        if folder.is_file():
            raise UsageError(f"{folder} is a file. Name the checkpoint's folder.")
        if not folder.is_dir():
            raise UsageError(f"The model folder {folder} does not exist.")
        return folder


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise UsageError(f"Cannot read {path}: it is not a JSON object.")
    return content


def _has_its_shards(path: Path) -> bool:
    """An index arrives first, so a download that was cut short leaves one behind."""
    shards = _read_object(path).get("weight_map", {}) if path.name.endswith(".index.json") else {}
    return all((path.parent / name).is_file() for name in set(shards.values()))


@cache  # So that a process loads the very commit that it fingerprinted.
def _commit(repository: str, revision: str | None) -> str:
    from huggingface_hub import HfApi, is_offline_mode

    try:
        found = HfApi().resolve_revision(
            repository, revision=revision, local_files_only=is_offline_mode()
        )
    except Exception as error:
        raise _unreachable(repository, error) from error
    return str(found.resolved)


def _unreachable(repository: str, error: Exception) -> UsageError:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return UsageError(
            f"{repository} is gated. Accept its terms on the Hugging Face Hub and set HF_TOKEN."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return UsageError(f"{repository} has no such revision on the Hugging Face Hub.")
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return UsageError(
            f"{repository!r} is neither a folder here nor a model on the Hugging Face Hub. "
            "A private model needs HF_TOKEN."
        )
    cause = str(error).strip().partition("\n")[0]
    return UsageError(
        f"{repository!r} is not a folder here, and cannot be had from the Hugging Face Hub: {cause}"
    )
