"""Downloads that resume and are verified. They, and their unpacking, happen once for everyone."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pytest_vlmcomp.errors import DataUnavailable
from pytest_vlmcomp.files.storage import cache_home, file_digest, write_text

if TYPE_CHECKING:
    from requests import Response

MAX_BYTES = 16 * 2**30
TIMEOUT_SECONDS = (15, 60)
_ATTEMPTS = 4
_DAMAGED = (OSError, ValueError, KeyError, TypeError)

T = TypeVar("T")
Check = Callable[[Path], object]
"""Raises ValueError, with the cause, if a file is not what was asked for."""
Download = Callable[[Path, Check], Path]
"""Puts one remote file at a path."""


class OtherBytes(ValueError):
    """A whole file came, with another checksum than the expected one."""


def data_home() -> Path:
    return cache_home().absolute() / "data" / "v1"


def from_url(url: str, sha256: str | None = None) -> Download:
    return lambda target, check: fetch(url, target, sha256, check=check)


def from_drive(file_id: str) -> Download:
    # `confirm` skips the page that Drive shows before a file too large for its virus scan.
    query = f"id={file_id}&export=download&confirm=t"
    return from_url(f"https://drive.usercontent.google.com/download?{query}")


def fetch(
    url: str,
    target: Path,
    sha256: str | None,
    *,
    check: Check = lambda path: None,
    headers: Mapping[str, str] | None = None,
) -> Path:
    """Download `url` unless `target` already holds it. Only a verified file gets that name."""

    def is_there() -> bool:
        return target.is_file() and (sha256 is None or file_digest(target) == sha256)

    def verify(draft: Path) -> None:
        if sha256 is not None and (found := file_digest(draft)) != sha256:
            raise OtherBytes(f"its SHA-256 checksum is {found}, not {sha256}")
        check(draft)

    if is_there():
        return target
    require_online()
    with locked(target):
        if is_there():
            return target
        # Headers carry the user's token, which is not the mirror's to see.
        mirror = os.environ.get("VLMCOMP_MIRROR") if headers is None else None
        address = f"{mirror.rstrip('/')}/{url.partition('://')[2]}" if mirror else url
        shown = f"{url} through VLMCOMP_MIRROR" if mirror else url
        announce(f"Downloading {shown}")
        draft = target.with_name(f"{target.name}.part")
        try:
            _download(address, draft, headers, verify)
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
    """Hold the right to make `path`. A disk fault meanwhile makes the data unavailable."""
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


def made_once(path: Path, make: Callable[[], Mapping[str, Any]], restore: Callable[[Any], T]) -> T:
    """Call `make` only if no process has left JSON at `path` that `restore` can use."""
    with suppress(*_DAMAGED):
        return restore(json.loads(path.read_bytes()))
    with locked(path.parent):
        with suppress(*_DAMAGED):
            return restore(json.loads(path.read_bytes()))
        # Columns that JSON cannot hold are none that a benchmark reads.
        text = json.dumps({"format": 1, **make()}, default=lambda _: None)
        write_text(path, text)
    return restore(json.loads(text))


def _download(url: str, draft: Path, headers: Mapping[str, str] | None, verify: Check) -> None:
    import requests

    for _ in range(_ATTEMPTS):
        offset = draft.stat().st_size if draft.exists() else 0
        sent = {**(headers or {}), "Accept-Encoding": "identity"}
        if offset:
            sent["Range"] = f"bytes={offset}-"
        try:
            response = requests.get(url, headers=sent, stream=True, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise ValueError(f"the server could not be reached ({type(error).__name__})") from error
        try:
            with response:
                _save(response, draft, offset)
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


def _save(response: Response, draft: Path, offset: int) -> None:
    from tqdm import tqdm

    if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return  # The draft may be whole already. Verifying it tells.
    if not response.ok:
        raise ValueError(f"the server answered HTTP {response.status_code}")
    if response.headers.get("Content-Type", "").startswith("text/html"):
        raise ValueError("the server sent an HTML page in place of the file")
    start = offset if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
    length = response.headers.get("Content-Length", "")
    total = start + int(length) if length.isdecimal() else None
    pause = 0.1 if sys.stderr.isatty() else 10
    bar = tqdm(None, draft.stem, total, initial=start, unit="B", unit_scale=True, mininterval=pause)
    with bar, draft.open("ab" if start else "wb") as file:
        for chunk in response.iter_content(2**16):
            if max(total or 0, file.tell() + len(chunk)) > MAX_BYTES:
                raise ValueError(f"it is larger than {MAX_BYTES // 2**30} GiB")
            bar.update(file.write(chunk))
