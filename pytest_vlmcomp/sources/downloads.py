"""Verified downloads that resume. However many processes need a file, one downloads it."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from pytest_vlmcomp.errors import DataUnavailable, VlmcompError
from pytest_vlmcomp.files.memo import remembered
from pytest_vlmcomp.files.storage import cache_home

if TYPE_CHECKING:
    from requests import Response

MAX_BYTES = 16 * 2**30
TIMEOUT_SECONDS = (15, 60)
# `confirm` skips the page that Drive shows before a file too large for its virus scan.
DRIVE_URL = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"
HUB_URL = "hf://datasets/{}@{}/{}"
"""Takes a repository, a revision and a path."""
_ATTEMPTS = 4

T = TypeVar("T")


class OtherBytes(ValueError):
    """The whole file arrived, but does not have the expected checksum."""


class Refused(ValueError):
    """An HTTP error, or 413 for a file that is over our limit."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def data_home() -> Path:
    return cache_home().absolute() / "data" / "v1"


def has_checksum(path: Path, checksum: str) -> bool:
    """Authors publish an MD5, a Git object id or a SHA-256, which differ in length."""
    name = {32: "md5", 40: "sha1", 64: "sha256"}[len(checksum)]
    prefix = b"blob %d\0" % path.stat().st_size if name == "sha1" else b""
    with path.open("rb") as file:
        found = hashlib.file_digest(file, lambda: hashlib.new(name, prefix, usedforsecurity=False))
    return found.hexdigest() == checksum


def fetch(url: str, target: Path, checksum: str | None) -> Path:
    """Download `url` unless `target` already holds it. Only a verified file gets that name."""

    def is_there() -> bool:
        return target.is_file() and (checksum is None or has_checksum(target, checksum))

    def verify(draft: Path) -> None:
        if checksum and not has_checksum(draft, checksum):
            raise OtherBytes(f"it does not have the checksum {checksum}")

    if is_there():
        return target
    require_online()
    with locked(target):
        if is_there():
            return target
        draft, shown = target.with_name(f"{target.name}.part"), url
        is_on_hub = url.startswith("hf://")
        if (mirror := os.environ.get("VLMCOMP_MIRROR")) and not is_on_hub:
            shown += " through VLMCOMP_MIRROR"
            url = f"{mirror.rstrip('/')}/{url.partition('://')[2]}"
        announce(f"Downloading {shown}")
        try:
            (_download_from_hub if is_on_hub else download)(url, draft, verify)
        except ValueError as error:
            raise DataUnavailable(f"Could not download {shown}: {error}.") from error
        return draft.replace(target)


@contextmanager
def fetched(url: str, target: Path, checksum: str | None) -> Iterator[Path]:
    """`fetch`, and then delete the file if the block raises ValueError while reading it."""
    try:
        yield fetch(url, target, checksum)
    except ValueError as error:
        with suppress(OSError):
            target.unlink()
        raise DataUnavailable(f"Could not download {url}: {error}.") from error


@contextmanager
def asking_hub(what: str) -> Iterator[None]:
    """Wraps calls of the Hub's libraries, which pass on whatever their HTTP client raises."""
    require_online()
    try:
        yield
    except VlmcompError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise DataUnavailable(f"Could not download {what}: {cause:.400}.") from error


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


def _download_from_hub(url: str, draft: Path, verify: Callable[[Path], None]) -> None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    repo, revision, path = re.split("@(.+?)/", url.removeprefix("hf://datasets/"), maxsplit=1)
    where: dict[str, Any] = {"repo_type": "dataset", "revision": revision}
    folder = draft.with_suffix(".hub")
    try:
        with asking_hub(url):
            # With no network this fails at once, where the download would retry for long.
            get_hf_file_metadata(hf_hub_url(repo, path, **where))
            file = Path(hf_hub_download(repo, path, local_dir=folder, **where))
        verify(file)
        file.replace(draft)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def download(url: str, draft: Path, verify: Callable[[Path], None], max_bytes: int = 0) -> None:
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


def _save(response: "Response", draft: Path, offset: int, max_bytes: int) -> None:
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
