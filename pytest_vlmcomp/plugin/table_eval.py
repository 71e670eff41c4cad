"""Stands in for the eval file of a benchmark that an option or a record names and no file does."""

from types import ModuleType
from typing import Any

import pytest

from pytest_vlmcomp.benchmarks.catalogue import Reference, benchmark_name
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.plugin.options import MARKER


class TableEval(pytest.Module):
    @classmethod
    def of(cls, table: Reference, directory: pytest.Collector) -> "TableEval":
        def test_table(vlm: Any, example: Example) -> None:
            outcome = vlm.evaluate(example)
            if not outcome.is_scored:
                pytest.fail(outcome.error, pytrace=False)

        # pytest finds an item's hooks by its path, which has to exist.
        name = benchmark_name(table)
        made = cls.from_parent(directory, path=directory.path, name=name, nodeid=name)
        made.obj = ModuleType(__name__)
        made.obj.__file__ = __file__
        made.obj.test_table = getattr(pytest.mark, MARKER)(table)(test_table)
        return made
