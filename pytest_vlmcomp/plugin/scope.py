"""Which benchmarks run, and which of the others the command line leaves out on purpose."""

import fnmatch
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_vlmcomp.benchmarks.catalogue import (
    BUILT_IN,
    Reference,
    benchmark_name,
    parse_reference,
    runs_by_default,
)
from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.plugin.invocation import given_paths, project_folder
from pytest_vlmcomp.plugin.options import MARKER
from pytest_vlmcomp.runs.request import Request
from pytest_vlmcomp.tables.reference import TableRef

_KEYWORDS = ("columns", "split", "revision", "name", "images")


class Scope:
    def __init__(self, config: pytest.Config, request: Request) -> None:
        self.project = project_folder(config)
        self.named: dict[str, list[Reference]] = {}
        """What the collected tests' markers name, whether it runs or not."""
        self._request = request
        self._paths = given_paths(config)
        self._running: dict[str, Reference] = {}
        self._unasked: set[str] = set()
        self._eval_files: set[Path] = set()

    def benchmark_to_run(self, marker: pytest.Mark, test: pytest.Item) -> Reference | None:
        """The benchmark that a test's marker names, or None if it is not part of this run."""
        ref, request = _reference(marker, test.path), self._request
        if isinstance(ref, str) and ref not in BUILT_IN:
            raise unknown_name("benchmark", ref, BUILT_IN)
        name = benchmark_name(ref)
        self.named.setdefault(name, []).append(ref)
        self._eval_files.add(test.path.resolve())
        if request.settings.subsets_of(name) is None or not self._is_asked_for(test):
            self._unasked.add(name)
            return None
        # In a new project, giving the folder can only mean its one eval file.
        is_only_file = list(test.path.parent.glob("test_*.py")) == [test.path]
        is_default = (runs_by_default(ref) or is_only_file) and not request.recipes
        # A table may have the name of a built-in benchmark that does not run by default.
        is_gated = name in request.gated and self._running.get(name, ref) == ref
        if not (self.is_chosen(test) or is_default or is_gated):
            return None
        if self._running.setdefault(name, ref) != ref:
            raise UsageError(
                f"Two benchmarks are called {name!r}. Rename a table, or give its marker a name=."
            )
        return ref

    def is_chosen(self, test: pytest.Item) -> bool:
        """True if the user picked what to run, by `--vlm-benchmark` or by this test's file."""
        return bool(self._request.settings.selection) or test.path.resolve() in self._paths

    def without_eval_file(self) -> Iterator[Reference]:
        """The benchmarks that `--vlm-benchmark` or a record asks for, and no marker names."""
        settings = self._request.settings
        for text, table in settings.tables.items():
            marked = [r for refs in self.named.values() for r in refs if _is_same_table(table, r)]
            # A folder may be called like the benchmark of an eval file.
            if text in self._running or any(ref in self._running.values() for ref in marked):
                continue
            if marked:
                name = benchmark_name(marked[0])
                raise UsageError(f"An eval file reads {text}. Run it with --vlm-benchmark {name}.")
            yield table
        selected = dict.fromkeys((name.partition("/")[0] for name in settings.selection), "")
        recorded = {
            name: recipe.reference
            for recipes in self._request.recipes.values()
            for name, recipe in recipes.items()
        }
        has_folder = any(path.is_dir() for path in self._paths)
        for name, reference in (selected | recorded).items():
            if name in self.named:
                continue
            is_asked = name in selected or (has_folder and settings.subsets_of(name) is not None)
            if reference and is_asked:
                yield parse_reference(reference, self.project)
            elif reference:
                self._unasked.add(name)
            elif name in BUILT_IN and name in selected:
                yield name

    def check_names(self) -> None:
        if not self.named:
            raise UsageError(
                f"A model was given, but no test here has the {MARKER} marker. "
                "Give the path of the eval files, which `vlmcomp init` writes."
            )
        for selected in sorted(set(self._request.settings.selection) - {"all"}):
            name = selected.partition("/")[0]
            if name not in self.named:
                raise unknown_name("benchmark", name, [*self.named, *BUILT_IN])

    def left_out(self, session: pytest.Session, has_skipped_file: bool) -> set[str]:
        """The benchmarks that were not asked for, and those of eval files that were not given.

        Any other that the baseline gates and no test names is missing, and fails the gate: its
        file was skipped, ignored or deleted, or has lost its marker.
        """
        left_out = self._unasked - self._running.keys()
        if has_skipped_file:
            return left_out  # That file could name any of the others.
        unseen = set(self._request.gated) - self.named.keys()
        files = {path for path in self._paths if not path.is_dir()}
        all_have_markers = files <= self._eval_files
        if all_have_markers and files == set(self._paths):
            left_out |= unseen & BUILT_IN.keys()  # A built-in may have no eval file at all.
        candidates = {*(self.project / "evals").glob("**/*.py")}
        candidates.update(*(file.parent.glob("*.py") for file in files))
        patterns = session.config.getini("python_files")
        for file in sorted(map(Path.resolve, candidates)):
            is_test_file = any(fnmatch.fnmatch(file.name, pattern) for pattern in patterns)
            if unseen <= left_out or not is_test_file or any(map(file.is_relative_to, self._paths)):
                continue
            try:
                markers = _markers(pytest.Module.from_parent(session, path=file).obj)
                left_out |= unseen & {benchmark_name(_reference(each, file)) for each in markers}
            except (Exception, pytest.skip.Exception):
                # It could name any of them, but so could a given file that has lost its marker.
                if all_have_markers:
                    left_out |= unseen
        return left_out

    def _is_asked_for(self, test: pytest.Item) -> bool:
        """pytest makes the items of a whole file even if it was given `file.py::other_test`."""
        own = test.nodeid.split("::")[1:]
        given = [
            arg.partition("[")[0].split("::")[1:]
            for path, arg in zip(self._paths, test.config.args, strict=True)
            if test.path.resolve().is_relative_to(path)
        ]
        return not given or any(names == own[: len(names)] for names in given)


def _reference(marker: pytest.Mark, test_file: Path) -> Reference:
    if len(marker.args) != 1 or not marker.kwargs.keys() <= set(_KEYWORDS):
        raise UsageError(
            f"{test_file}: {MARKER} takes one benchmark name or file, and optionally "
            f"{', '.join(_KEYWORDS)}."
        )
    return parse_reference(marker.args[0], test_file.parent, **marker.kwargs)


def _is_same_table(given: Reference, marked: Reference) -> bool:
    """A bare path means the marker's table, whichever columns or split the marker names."""
    return given == marked or (isinstance(marked, TableRef) and given == TableRef(marked.location))


def _markers(holder: object) -> Iterator[pytest.Mark]:
    """Those of a module, class or function, and of the tests inside it."""
    own = getattr(holder, "pytestmark", [])
    marks = own if isinstance(own, list) else [own]
    yield from (mark for mark in marks if mark.name == MARKER)
    for name, member in vars(holder).items():
        if name.lower().startswith("test") and callable(member):
            yield from _markers(member)
