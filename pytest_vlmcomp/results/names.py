"""Which metrics a benchmark has, and what they are called."""

from collections.abc import Collection
from typing import Literal

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Benchmark, Rules

Part = Literal["text", "image", "group"]
PARTS: tuple[Part, ...] = ("text", "image", "group")
TOTAL = "all"


def subset_metrics(benchmark: str, subset: str, rules: Rules, paired: bool) -> dict[str, Part]:
    if paired:
        return {f"{benchmark}/{rules.paired_prefix}{part}": part for part in PARTS}
    return {f"{benchmark}/{subset}": "group"}


def possible_metrics(benchmark: str, subset: str) -> frozenset[str]:
    """The names that a subset may have when its rows, and so its shape, are not at hand."""
    paired = (prefix + part for prefix in ("", f"{subset}_") for part in PARTS)
    return frozenset(f"{benchmark}/{name}" for name in (subset, *paired))


def has_separate_total(subset_names: Collection[str]) -> bool:
    """A lone subset named `all` is its own total."""
    return bool(subset_names) and set(subset_names) != {TOTAL}


def metric_names(benchmark: Benchmark) -> frozenset[str]:
    """Every name that a baseline may use, those of subsets that were not loaded included."""
    names = {f"{benchmark.name}/{TOTAL}"} if has_separate_total(benchmark.subset_names) else set()
    for subset in benchmark.subsets:
        paired = any(len(example.images) > 1 for example in subset.examples[:1])
        for name in subset_metrics(benchmark.name, subset.name, subset.rules, paired):
            if name in names:
                raise UsageError(
                    f"Two metrics would be named {name}. Rename the subset {subset.name!r}."
                )
            names.add(name)
    for absent in set(benchmark.subset_names) - {subset.name for subset in benchmark.subsets}:
        names |= possible_metrics(benchmark.name, absent)
    return frozenset(names)


def id_order(example_id: str) -> tuple[int, str]:
    """A sort key that puts numeric ids in numeric order."""
    return len(example_id), example_id
