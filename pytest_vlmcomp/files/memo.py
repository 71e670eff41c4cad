"""Keeping the results of slow work between runs, and noticing when a file has changed."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.files.storage import cache_home, digest_of, write_text

_MISSING_OR_DAMAGED = (OSError, ValueError, LookupError, TypeError, AttributeError)


def file_stamp(path: Path) -> tuple[int, int, int, int]:
    """Changes when the file does: its inode, size, modification time and change time."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def memo_file(*key: object) -> Path:
    """The place in the cache for a result that depends only on `key`."""
    return cache_home() / "memos" / f"{digest_of(key)}.json"


def remembered(
    file: Path,
    compute: Callable[[], object],
    restore: Callable[[Any], Any] = lambda data: data,
    lock: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Any:
    """Pass the JSON in `file` to `restore`, first computing it if it is missing or damaged.

    With a `lock`, only one process computes. A cache that cannot be written only costs time.
    Values that JSON cannot hold become null.
    """
    with suppress(*_MISSING_OR_DAMAGED):
        return restore(json.loads(file.read_bytes()))
    with lock():
        with suppress(*_MISSING_OR_DAMAGED):  # Another process may have written it meanwhile.
            return restore(json.loads(file.read_bytes()))
        text = json.dumps(compute(), default=lambda _: None)
        with suppress(VlmcompError):
            write_text(file, text)
    return restore(json.loads(text))
