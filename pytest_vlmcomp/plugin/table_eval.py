"""The eval file of a table that `--vlm-benchmark` names and no eval file does."""

from types import ModuleType
from typing import Any

import pytest

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.plugin.options import MARKER


class TableEval(pytest.Module):
    def __init__(self, location: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)

        def test_table(vlm: Any, example: Example) -> None:
            outcome = vlm.evaluate(example)
            if not outcome.is_scored:
                pytest.fail(outcome.error, pytrace=False)

        self.obj = ModuleType(__name__)
        self.obj.__file__ = __file__
        self.obj.test_table = getattr(pytest.mark, MARKER)(location)(test_table)
