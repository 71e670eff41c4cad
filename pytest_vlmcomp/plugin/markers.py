"""What a `vlm_benchmark` marker names."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import pytest

from pytest_vlmcomp.benchmarks.table_ref import TableRef
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.plugin.entry import MARKER

_KEYWORDS = ("columns", "split", "revision", "name")
_WRITTEN = re.compile(rf"""{MARKER}\(\s*["']([^"']+)["'](?:[^()]*?\bname=["']([^"']+)["'])?""")


def benchmark_of(marker: pytest.Mark, test_file: Path) -> str | TableRef:
    if len(marker.args) != 1 or not marker.kwargs.keys() <= set(_KEYWORDS):
        raise UsageError(
            f"{test_file}: {MARKER} takes one benchmark name or file, and optionally "
            f"{', '.join(_KEYWORDS)}."
        )
    location = str(marker.args[0])
    if not location.startswith("hf:"):
        if not Path(location).suffix and not marker.kwargs:
            return location
        location = str((test_file.parent / location.replace("\\", "/")).resolve())
    options = dict(marker.kwargs)
    columns = tuple(sorted(dict(options.pop("columns", None) or {}).items()))
    return TableRef(location, columns, **options)


def names_written_in(files: Iterable[Path]) -> set[str]:
    """The benchmarks of eval files that were not collected, and so may not be imported."""
    return {
        name or PurePosixPath(location.removeprefix("hf:")).stem
        for file in files
        for location, name in _WRITTEN.findall(file.read_text("utf-8", errors="replace"))
    }
