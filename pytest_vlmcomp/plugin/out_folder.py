"""The folder that a run's files go to, and the commit that they are of."""

import subprocess
import tempfile
from datetime import datetime
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.files.storage import cache_home, digest_of
from pytest_vlmcomp.plugin.invocation import project_folder
from pytest_vlmcomp.results.store import clear_run


def prepare_out_folder(config: pytest.Config) -> Path:
    """Made before scoring, so that a folder that cannot be written costs no work."""
    given = config.getoption("vlm_out")
    try:
        if given is None:
            return _new_folder(project_folder(config) / ".vlmcomp")
        folder = config.invocation_params.dir / Path(given).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        lock = FileLock(
            cache_home() / "locks" / f"out-{digest_of(str(folder.resolve()))[:32]}.lock"
        )
        lock.acquire(blocking=False)
        config.add_cleanup(lock.release)
        clear_run(folder)
    except Timeout:
        raise UsageError(
            f"Another run is writing to {given}. Give each its own --vlm-out."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write results to {error.filename}: {error.strerror}.") from error
    return folder


def current_commit(config: pytest.Config) -> str | None:
    command = ["git", "-C", str(project_folder(config)), "rev-parse", "--verify", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None


def _new_folder(home: Path) -> Path:
    (home / "runs").mkdir(parents=True, exist_ok=True)
    (home / ".gitignore").write_text("*\n")
    return Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-", dir=home / "runs"))
