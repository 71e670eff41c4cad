"""The work of a run: each subset for each model and mode, cut into units and shards."""

import heapq
from collections import Counter, defaultdict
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


@dataclass(frozen=True, slots=True, eq=False)
class Row:
    task: Task
    index: int
    example: Example


@dataclass(frozen=True, eq=False)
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


def rows_of(tasks: Iterable[Task]) -> list[Row]:
    return [Row(task, *each) for task in tasks for each in enumerate(task.subset.examples)]


def image_of(row: Row) -> str:
    return row.example.images[0].name


def units_of(
    rows: Iterable[Row], size: int, image_key: Callable[[Row], int | str] = image_of
) -> list[list[Row]]:
    """Cut each mode's rows of each benchmark into units of whole images, in `image_key` order.

    A unit has at most `size` rows, unless one image has more.
    """
    groups: dict[tuple[int, str, str, str], list[Row]] = defaultdict(list)
    for task, own in groupby(rows, lambda row: row.task):
        groups[task.mode.shots, task.mode.name, task.benchmark, task.model.name] += own
    units: list[list[Row]] = []
    for _, group in sorted(groups.items()):
        group.sort(key=lambda row: (image_key(row), row.task.subset.name, row.index))
        units.append([])
        for _, same_image in groupby(group, image_key):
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
