"""What markers name, and which benchmarks the command line leaves out on purpose."""

import fnmatch
from collections.abc import Collection, Iterator
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN, Reference, benchmark_name, parse_reference
from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.plugin.exchange import Selection
from pytest_vlmcomp.plugin.invocation import given_paths, project_folder
from pytest_vlmcomp.plugin.options import MARKER

_KEYWORDS = ("columns", "split", "revision", "name", "images")


def benchmark_of(marker: pytest.Mark, test_file: Path) -> Reference:
    if len(marker.args) != 1 or not marker.kwargs.keys() <= set(_KEYWORDS):
        raise UsageError(
            f"{test_file}: {MARKER} takes one benchmark name or file, and optionally "
            f"{', '.join(_KEYWORDS)}."
        )
    return parse_reference(marker.args[0], test_file.parent, **marker.kwargs)


def is_asked_for(test: pytest.Item) -> bool:
    """pytest makes the items of a whole file even if it was given `file.py::other_test`."""
    own = test.nodeid.split("::")[1:]
    given = [
        arg.partition("[")[0].split("::")[1:]
        for path, arg in zip(given_paths(test.config), test.config.args, strict=True)
        if test.path.resolve().is_relative_to(path)
    ]
    return not given or any(names == own[: len(names)] for names in given)


def is_given_by_path(test: pytest.Item) -> bool:
    return test.path.resolve() in given_paths(test.config)


def is_in_the_only_file(test: pytest.Item) -> bool:
    """True in a new project, where giving the folder can only mean its one eval file."""
    return list(test.path.parent.glob("test_*.py")) == [test.path]


def left_out(session: pytest.Session, selection: Selection, gated: Collection[str]) -> set[str]:
    """Of the gated benchmarks that no collected test names, those that belong to other files.

    Any other is missing: its file was skipped, ignored or deleted, or has lost its marker.
    """
    if selection.has_skipped_file:
        return set()  # It could name any of them.
    paths = given_paths(session.config)
    files = {path for path in paths if not path.is_dir()}
    unseen = set(gated) - selection.named
    # Where each given file is seen to name something else, a built-in needs no file elsewhere.
    is_known = selection.has_only_eval_files
    found = unseen & BUILT_IN.keys() if files == set(paths) and is_known else set()
    folders = {project_folder(session.config) / "evals": "**/*.py"}
    folders |= {file.parent: "*.py" for file in files if file.parent not in folders}
    patterns = session.config.getini("python_files")
    for file in sorted(f.resolve() for folder, glob in folders.items() for f in folder.glob(glob)):
        is_test_file = any(fnmatch.fnmatch(file.name, pattern) for pattern in patterns)
        if found != unseen and is_test_file and not any(map(file.is_relative_to, paths)):
            try:
                module = pytest.Module.from_parent(session, path=file).obj
                found |= unseen & {benchmark_name(benchmark_of(m, file)) for m in _marks(module)}
            except (Exception, pytest.skip.Exception):
                # It could name any of them, but then so could a given file that lost its marker.
                found |= unseen if is_known else set()
    return found


def _marks(holder: object) -> Iterator[pytest.Mark]:
    own = getattr(holder, "pytestmark", [])
    for mark in own if isinstance(own, list) else [own]:
        if mark.name == MARKER:
            yield mark.mark if isinstance(mark, pytest.MarkDecorator) else mark
    for name, member in vars(holder).items():
        if name.lower().startswith("test") and callable(member):
            yield from _marks(member)
