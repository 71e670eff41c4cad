"""What every scorer offers."""

from collections.abc import Sequence
from typing import Any, Protocol

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.prompting.prompt import Prompt
from pytest_vlmcomp.scoring.score import Guessing, Score


class Scorer(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def needs(self) -> type:
        """The Protocol that the model must meet."""

    @property
    def guessing(self) -> Guessing: ...

    @property
    def version(self) -> str:
        """Changes with whatever changes a score and does not show in the prompts."""

    def prompts(self, example: Example) -> Sequence[Prompt]: ...

    def score(self, model: Any, examples: Sequence[Example]) -> Sequence[Score]: ...
