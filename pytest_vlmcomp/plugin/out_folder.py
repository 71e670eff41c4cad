"""The folder that a run's files go to, and the commit that they are of."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import cache_home, digest_of
from pytest_vlmcomp.plugin.invocation import project_folder
from pytest_vlmcomp.results.store import PENDING, REPORTS, RESULTS, SUMMARY

_FILES = (SUMMARY, RESULTS, PENDING, *REPORTS)
_EARLIER = ".earlier-run"


class OutFolder:
    """Made before scoring, so that a folder that cannot be written costs no work.

    An earlier run in `--vlm-out` is moved aside while this one runs. So after a kill it cannot
    be taken for this run, and after a model fails to load it can be put back.
    """

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._has_earlier = False
        given = config.getoption("vlm_out")
        with _writing():
            if given is None:
                self._path = _new_folder(config)
                return
            self._path = path = config.invocation_params.dir / Path(given).expanduser()
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
            lock = FileLock(cache_home() / "locks" / f"out-{digest_of(str(path.resolve()))}.lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise UsageError(
                    f"Another run is writing to {given}. Give each its own --vlm-out."
                ) from None
            config.add_cleanup(lock.release)
            if (path / SUMMARY).exists() and (path / RESULTS).exists():
                _move_run(path, path / _EARLIER)
            # A run that was killed may have left one there too.
            self._has_earlier = (path / _EARLIER / SUMMARY).exists()

    def claim(self, keep_earlier: bool) -> Path:
        """Where to write this run: a new folder, if an earlier run in `--vlm-out` is to stay."""
        is_kept = keep_earlier and self._has_earlier
        with _writing():
            if is_kept:
                _move_run(self._path / _EARLIER, self._path)
            shutil.rmtree(self._path / _EARLIER, ignore_errors=True)
            return _new_folder(self._config) if is_kept else self._path


def current_commit(config: pytest.Config) -> str | None:
    command = ["git", "-C", str(project_folder(config)), "rev-parse", "--verify", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


def work_folder(config: pytest.Config) -> Path:
    """The project's `.vlmcomp`, which git ignores."""
    folder = project_folder(config) / ".vlmcomp"
    with _writing():
        (folder / "runs").mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    return folder


def _new_folder(config: pytest.Config) -> Path:
    prefix = f"{datetime.now():%Y%m%d-%H%M%S}-"
    return Path(tempfile.mkdtemp(prefix=prefix, dir=work_folder(config) / "runs"))


def _move_run(source: Path, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for name in _FILES:
        (target / name).unlink(missing_ok=True)
        if (source / name).exists():
            (source / name).rename(target / name)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write results to {error.filename}: {error.strerror}.") from error
