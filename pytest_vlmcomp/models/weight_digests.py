"""Content hashes of checkpoint files, remembered between runs."""

import json
import time
from contextlib import suppress
from pathlib import Path

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.files.atomic import write_text
from pytest_vlmcomp.files.digests import digest_of, file_digest
from pytest_vlmcomp.files.locations import cache_home

FORMAT = 1
SETTLED_NS = 3_000_000_000
"""Longer than the coarsest file system's clock tick, which is two seconds."""
SMALL_BYTES = 1_000_000
"""Below this, hashing costs no more than looking the hash up."""


def remembered_digest(path: Path) -> str:
    try:
        started, stamp = time.time_ns(), _stamp(path)
        if stamp["size"] < SMALL_BYTES:
            return file_digest(path)
        note = cache_home() / "weight-digests" / f"{digest_of(str(path.resolve()))}.json"
        if known := _recall(note, stamp):
            return known
        digest = file_digest(path)
        if _stamp(path) != stamp:
            raise UsageError(f"{path} is being written. Run again when it is complete.")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    # A file changed within the current tick can change again and keep its stamp.
    if started - max(stamp["mtime_ns"], stamp["ctime_ns"]) > SETTLED_NS:
        with suppress(VlmcompError):  # A full or read-only cache only costs time.
            write_text(note, json.dumps({"format": FORMAT, "stamp": stamp, "sha256": digest}))
    return digest


def _stamp(path: Path) -> dict[str, int]:
    status = path.stat()
    return {
        "size": status.st_size,
        "mtime_ns": status.st_mtime_ns,
        "ctime_ns": status.st_ctime_ns,
        "inode": status.st_ino,
    }


def _recall(note: Path, stamp: dict[str, int]) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        saved = json.loads(note.read_bytes())
        if (saved["format"], saved["stamp"]) == (FORMAT, stamp):
            return str(saved["sha256"])
    return None
