"""The work of a run: each subset for each model and mode, cut into units and shards."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from pytest_vlmcomp.examples.example import Example, Subset
from pytest_vlmcomp.models.spec import ModelSpec
from pytest_vlmcomp.prompting.templates import Templates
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
    templates: Templates = field(default_factory=Templates)
    limit: int | None = None
    seed: int = 0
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
class Plan:
    """One benchmark, for one model and mode."""

    model: ModelSpec
    mode: Mode
    benchmark: str
    subset_names: tuple[str, ...]
    tasks: tuple[Task, ...]
    unavailable: tuple[tuple[str, str], ...]
    """Subsets whose data cannot be had, each with how to get it."""
    metric_names: frozenset[str]
    notes: tuple[str, ...]
    reference: str | None = None
    """What `--vlm-benchmark` takes for it, from the project's folder."""
    has_eval_file: bool = True

    @property
    def key(self) -> str:
        return f"{self.model.name}/{self.mode.name}/{self.benchmark}"


def rows_of(tasks: Iterable[Task]) -> list[Row]:
    return [Row(task, index) for task in tasks for index in range(len(task.subset.examples))]


def image_of(row: Row) -> str:
    return row.example.images[0].name


def work_order(row: Row, image_of: Callable[[Row], str] = image_of) -> tuple[object, ...]:
    """Load each model once, and bring an image's rows together from every subset."""
    task = row.task
    group = (task.model.name, task.mode.shots, task.mode.name, task.benchmark)
    return (*group, image_of(row), task.subset.name, row.index)


def cut(
    rows: Sequence[Row], size: int, image_of: Callable[[Row], str] = image_of
) -> list[list[Row]]:
    """Cut rows that are in work order into runs of whole images, of at most `size` rows.

    An image with more rows than that stands alone.
    """
    units: list[list[Row]] = []
    for _, group in groupby(rows, lambda r: (r.task.model.name, r.task.mode, r.task.benchmark)):
        units.append([])
        for _, same_image in groupby(group, image_of):
            together = list(same_image)
            if units[-1] and len(units[-1]) + len(together) > size:
                units.append([])
            units[-1] += together
    return units


def in_shard(rows: Sequence[Row], part: int, parts: int) -> list[Row]:
    """Deal one benchmark's images, most rows first, to whichever shard has the fewest rows."""
    sizes = Counter(map(image_of, rows))
    loads = [(0, shard) for shard in range(1, min(parts, len(sizes)) + 1)]
    mine = set()
    for image in sorted(sizes, key=lambda name: (-sizes[name], name)):
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + sizes[image], shard))
        if shard == part:
            mine.add(image)
    return [row for row in rows if image_of(row) in mine]
