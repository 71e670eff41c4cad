"""Telling a benchmark that was left out on purpose from one that has gone missing."""

from collections.abc import Collection

import pytest

from pytest_vlmcomp.benchmarks.catalogue import BUILT_IN
from pytest_vlmcomp.plugin.invocation import given_paths, project_folder
from pytest_vlmcomp.plugin.markers import names_written_in


def left_out_by_paths(config: pytest.Config, collected: Collection[str]) -> set[str]:
    """The benchmarks of eval files beside or above the given paths that those paths do not cover.

    A file inside the given paths that yields nothing, because it was skipped or has lost its
    marker, leaves nothing out: its metrics are missing.
    """
    paths = given_paths(config)
    files = [path for path in paths if not path.is_dir()]
    nearby = set((project_folder(config) / "evals").resolve().rglob("*.py"))
    for file in files:
        nearby.update(file.parent.glob("*.py"))
    # `file.py::test` covers only a part of its file.
    whole = [path for path, arg in zip(paths, config.args, strict=True) if "::" not in arg]
    covered = {file for file in nearby if any(map(file.is_relative_to, whole))}
    names = names_written_in(nearby - covered)
    if files:
        names |= BUILT_IN.keys()
    return names - names_written_in(covered) - set(collected)
