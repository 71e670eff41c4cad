"""What a `vlm_benchmark` marker names."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_vlmcomp.benchmarks.catalogue import benchmark_name
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.plugin.entry import MARKER
from pytest_vlmcomp.tables.reference import TableRef

_KEYWORDS = ("columns", "split", "revision", "name")
_WRITTEN = re.compile(rf"""{MARKER}\(\s*["']([^"']+)["'](?:[^()]*?\bname=["']([^"']+)["'])?""")


def benchmark_of(marker: pytest.Mark, test_file: Path) -> str | TableRef:
    if len(marker.args) != 1 or not marker.kwargs.keys() <= set(_KEYWORDS):
        raise UsageError(
            f"{test_file}: {MARKER} takes one benchmark name or file, and optionally "
            f"{', '.join(_KEYWORDS)}."
        )
    return _ref(str(marker.args[0]), marker.kwargs, test_file)


def names_written_in(files: Iterable[Path]) -> set[str]:
    """The benchmarks of eval files that were not collected, and so may not be imported."""
    names = set()
    for file in files:
        for location, name in _WRITTEN.findall(file.read_text("utf-8", errors="replace")):
            with suppress(UsageError):  # It is refused when its own file is collected.
                names.add(benchmark_name(_ref(location, {"name": name} if name else {}, file)))
    return names


def _ref(location: str, keywords: Mapping[str, Any], test_file: Path) -> str | TableRef:
    if not location.startswith("hf:"):
        if not Path(location).suffix and not keywords:
            return location
        location = str((test_file.parent / location.replace("\\", "/")).resolve())
    options = dict(keywords)
    columns = tuple(sorted(dict(options.pop("columns", None) or {}).items()))
    return TableRef(location, columns, **options)
