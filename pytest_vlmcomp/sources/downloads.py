"""Verified downloads that resume. However many processes need a file, one downloads it."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.files.memo import remembered
from pytest_vlmcomp.files.storage import cache_home

if TYPE_CHECKING:
    from requests import Response

MAX_BYTES = 16 * 2**30
TIMEOUT_SECONDS = (15, 60)
_ATTEMPTS = 4

T = TypeVar("T")
Check = Callable[[Path], object]
"""Raises ValueError, with the cause, if a file is not what was asked for."""
Download = Callable[[Path, Check], Path]
"""Puts one remote file at a path."""


class OtherBytes(ValueError):
    """A whole file came, with another checksum than the expected one."""


class Refused(ValueError):
    """An HTTP error, or 413 for a file that is over our limit."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def data_home() -> Path:
    return cache_home().absolute() / "data" / "v1"


def from_url(url: str, checksum: str | None = None) -> Download:
    return lambda target, check: fetch(url, target, checksum, check)


def from_drive(file_id: str) -> Download:
    # `confirm` skips the page that Drive shows before a file too large for its virus scan.
    query = f"id={file_id}&export=download&confirm=t"
    return from_url(f"https://drive.usercontent.google.com/download?{query}")


def has_checksum(path: Path, checksum: str) -> bool:
    """Authors publish an MD5, a Git object id or a SHA-256, which differ in length."""
    name = {32: "md5", 40: "sha1", 64: "sha256"}[len(checksum)]
    prefix = b"blob %d\0" % path.stat().st_size if name == "sha1" else b""
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(name, prefix, usedforsecurity=False))
    return found.hexdigest() == checksum


def check_checksum(path: Path, checksum: str | None) -> None:
    if checksum and not has_checksum(path, checksum):
        raise OtherBytes(f"it does not have the checksum {checksum}")


def fetch(url: str, target: Path, checksum: str | None, check: Check = lambda path: None) -> Path:
    """Download `url` unless `target` already holds it. Only a verified file gets that name."""

    def is_there() -> bool:
        return target.is_file() and (checksum is None or has_checksum(target, checksum))

    def verify(draft: Path) -> None:
        check_checksum(draft, checksum)
        check(draft)

    if is_there():
        return target
    require_online()
    with locked(target):
        if is_there():
            return target
        mirror = os.environ.get("VLMCOMP_MIRROR")
        address = f"{mirror.rstrip('/')}/{url.partition('://')[2]}" if mirror else url
        shown = f"{url} through VLMCOMP_MIRROR" if mirror else url
        announce(f"Downloading {shown}")
        draft = target.with_name(f"{target.name}.part")
        try:
            download(address, draft, verify)
        except ValueError as error:
            raise DataUnavailable(f"Could not download {shown}: {error}.") from error
        return draft.replace(target)


def require_online() -> None:
    if os.environ.get("VLMCOMP_OFFLINE", "") not in ("", "0"):
        raise DataUnavailable("The data is not on disk, and VLMCOMP_OFFLINE forbids downloads.")


def announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock `path` against other processes. A disk error inside makes the data unavailable."""
    import filelock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
        try:
            held = lock.acquire(timeout=2)
        except filelock.Timeout:
            announce(f"Waiting for another process that is preparing {path}")
            held = lock.acquire()
        with held:
            yield
    except OSError as error:
        raise DataUnavailable(
            f"Could not write {path}: {error.strerror or error}. VLMCOMP_HOME moves the cache."
        ) from error


def made_once(path: Path, make: Callable[[], object], restore: Callable[[Any], T]) -> T:
    """`remembered`, with a lock so that only one process does the work."""
    return cast(T, remembered(path, make, restore, lambda: locked(path.parent)))


def download(url: str, draft: Path, verify: Check, max_bytes: int = 0) -> None:
    """Write or continue `draft`. Raises ValueError, with a message that does not show the URL."""
    import requests

    for _ in range(_ATTEMPTS):
        offset = draft.stat().st_size if draft.exists() else 0
        sent = {"Accept-Encoding": "identity"}
        if offset:
            sent["Range"] = f"bytes={offset}-"
        try:
            response = requests.get(url, headers=sent, stream=True, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise ValueError(f"the server could not be reached ({type(error).__name__})") from error
        try:
            with response:
                _save(response, draft, offset, max_bytes or MAX_BYTES)
        except requests.RequestException:
            continue
        try:
            verify(draft)
            return
        except ValueError:
            draft.unlink()
            # A resumed file may have begun as another version, so it gets one fresh start.
            if offset == 0:
                raise
    raise ValueError("the connection kept breaking; run again to resume")


def _save(response: Response, draft: Path, offset: int, max_bytes: int) -> None:
    from tqdm import tqdm

    if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return  # The draft may be whole already. Verifying it tells.
    if not response.ok:
        raise Refused(f"the server answered HTTP {response.status_code}", response.status_code)
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise ValueError("the server sent an HTML page in place of the file")
    start = offset if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
    length = response.headers.get("Content-Length", "")
    total = start + int(length) if length.isdecimal() else None
    pause = 0.1 if sys.stderr.isatty() else 10
    bar = tqdm(None, draft.stem, total, initial=start, unit="B", unit_scale=True, mininterval=pause)
    with bar, draft.open("ab" if start else "wb") as file:
        for chunk in response.iter_content(2**16):
            if max(total or 0, file.tell() + len(chunk)) > max_bytes:
                raise Refused(f"it is larger than {max_bytes:,} bytes", 413)
            bar.update(file.write(chunk))
