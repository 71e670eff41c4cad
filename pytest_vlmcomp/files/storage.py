"""The cache folder, digests and atomic writes."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import platformdirs

from pytest_vlmcomp.errors import VlmcompError


def cache_home() -> Path:
    return Path(os.environ.get("VLMCOMP_HOME") or platformdirs.user_cache_dir("vlmcomp"))


def digest_of(value: object) -> str:
    """SHA-256 of JSON-like data, the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    # A lone surrogate in a caption or a reply must not cost the whole file.
    with (
        _temporary_for(path) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text)


def write_bytes(path: Path, content: bytes) -> None:
    """Does not wait for the disk, since images are unpacked by the thousand."""
    with _temporary_for(path) as draft:
        draft.write_bytes(content)


@contextmanager
def _temporary_for(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise VlmcompError(f"Could not write {path}: {error.strerror or error}") from error
