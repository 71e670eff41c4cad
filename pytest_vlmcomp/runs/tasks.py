"""The work of a run: each subset, for each model and mode."""

from dataclasses import dataclass, field

from pytest_vlmcomp.examples.example import Example, Subset
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.results.run import Method, Mode
from pytest_vlmcomp.scoring.scorer import Scorer


@dataclass(frozen=True, eq=False)
class Task:
    model: ModelSpec
    mode: Mode
    benchmark: str
    subset: Subset
    scorer: Scorer
    method: Method
    key: str = field(init=False)
    """Names the task between processes."""

    def __post_init__(self) -> None:
        key = "/".join((self.model.name, self.mode.name, self.benchmark, self.subset.name))
        object.__setattr__(self, "key", key)


@dataclass(frozen=True, slots=True)
class Row:
    task: Task
    index: int

    @property
    def example(self) -> Example:
        return self.task.subset.examples[self.index]


@dataclass(frozen=True)
class Offer:
    """One benchmark, for one model and mode."""

    model: ModelSpec
    mode: Mode
    benchmark: str
    subset_names: tuple[str, ...]
    tasks: tuple[Task, ...]
    unavailable: tuple[tuple[str, str], ...]
    """Subsets whose data cannot be had, each with how to get it."""
    metric_names: frozenset[str]
