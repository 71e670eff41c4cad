"""Which metrics a benchmark has, and what they are called."""

from collections.abc import Collection, Iterable, Mapping

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.measure import Measure, Shape, usual_measures

TOTAL = "all"


def has_separate_total(subset_names: Collection[str]) -> bool:
    """A lone subset named `all` is its own total."""
    return bool(subset_names) and set(subset_names) != {TOTAL}


def metric_names(
    benchmark: str, subset_names: Collection[str], loaded: Mapping[str, Iterable[Measure]]
) -> frozenset[str]:
    """Every name that a baseline may use, for `is_among`."""
    names = {f"{benchmark}/{TOTAL}"} if has_separate_total(subset_names) else set()
    for subset, measures in loaded.items():
        for name in (f"{benchmark}/{measure.name}" for measure in measures):
            if name in names:
                raise UsageError(
                    f"Two metrics would be named {name}. Rename the subset {subset!r}."
                )
            names.add(name)
    absent = set(subset_names) - loaded.keys()
    return frozenset(names.union(*(possible_metrics(benchmark, subset) for subset in absent)))


def possible_metrics(benchmark: str, subset: str) -> frozenset[str]:
    """The names that a subset may have when its measures are not at hand."""
    unprefixed = (measure.name for measure in usual_measures(subset, Shape(2, 2)))
    return frozenset(f"{benchmark}/{name}" for name in (subset, f"{subset}_*", *unprefixed))


def is_among(metric: str, names: Collection[str]) -> bool:
    return metric in names or any(n.endswith("*") and metric.startswith(n[:-1]) for n in names)


def id_order(example_id: str) -> tuple[int, str]:
    """A sort key that puts numeric ids in numeric order."""
    return len(example_id), example_id
