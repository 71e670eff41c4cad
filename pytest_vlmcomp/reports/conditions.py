"""The models and modes of one run or several, and their results on the rows that they share."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from pathlib import Path

import numpy as np

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.view import ModeView
from pytest_vlmcomp.results.intervals import change_interval
from pytest_vlmcomp.results.measurements import (
    Flags,
    Floats,
    Labels,
    Measurement,
    measurements_of,
    weights_of,
)
from pytest_vlmcomp.results.metrics import metric_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Run

Runs = Mapping[str, tuple[Run, Sequence[Judgement]]]
"""Each run with its verdicts, by a name for people."""


@dataclass(frozen=True, eq=False)
class Condition:
    """One model in one mode, in one run."""

    label: str
    view: ModeView
    measurements: Mapping[str, Measurement]
    run_name: str

    @cached_property
    def cases(self) -> dict[str, tuple[Labels, Labels]]:
        """For each metric, its scored cases' hashes, sorted, and the place of each."""
        cases = {}
        for name, measured in self.measurements.items():
            rows = np.array([hash(row_key(row)) for row in measured.rows], dtype=np.int64)
            hashes = np.bitwise_xor.reduceat(rows, measured.starts)
            order = np.argsort(hashes)
            order = order[measured.all_of(row.is_scored for row in measured.rows)[order]]
            cases[name] = hashes[order], order
        return cases


@dataclass(frozen=True, slots=True)
class Paired:
    """One metric on the cases that several conditions all scored, with the same content."""

    right: Flags
    """A line for each condition."""
    weights: Floats
    clusters: Labels


@dataclass(frozen=True, slots=True)
class Difference:
    """A metric of one condition against another's on the same rows, in points."""

    old: float
    new: float
    interval: tuple[float, float]
    broken: int
    fixed: int
    finding: str


def run_names(folders: Sequence[Path]) -> dict[str, Path]:
    """Reports are shared, so they name no more of a path than tells the runs apart."""
    places = {folder.resolve(): folder for folder in folders}
    shared = os.path.commonpath([place.parent for place in places])
    return {place.relative_to(shared).as_posix(): folder for place, folder in places.items()}


def conditions_of(runs: Runs) -> list[Condition]:
    names = Counter((part.model, part.mode.name) for run, _ in runs.values() for part in run.runs)
    conditions = []
    for name, (run, judgements) in runs.items():
        judged = {(judgement.model, judgement.mode): judgement for judgement in judgements}
        for part in run.runs:
            key = part.model, part.mode.name
            measurements = {measured.name: measured for measured in measurements_of(part)}
            metrics = {metric: metric_of(measured) for metric, measured in measurements.items()}
            view = ModeView(part, metrics, judged.get(key))
            label = f"{name}: {view.label}" if names[key] > 1 else view.label
            conditions.append(Condition(label, view, measurements, name))
    return conditions


def row_key(outcome: Outcome) -> tuple[str, ...]:
    """Equal for two outcomes only if they are of the same row with the same content."""
    example = outcome.example
    return example.benchmark, example.subset, example.id, outcome.content


def paired(conditions: Sequence[Condition], metric: str) -> Paired | None:
    """None if they work the metric out by different rules."""
    measured = [condition.measurements[metric] for condition in conditions]
    if len({(each.measure, each.is_macro) for each in measured}) > 1:
        return None
    cases = [condition.cases[metric] for condition in conditions]
    common = reduce(lambda a, b: np.intersect1d(a, b, assume_unique=True), [c for c, _ in cases])
    places = np.array([order[np.searchsorted(hashes, common)] for hashes, order in cases])
    places = places[:, np.argsort(places[0])]  # Hashes come in another order in each process.
    groups = np.unique(measured[0].groups[places[0]], return_inverse=True)[1]
    right = np.array([each.right[own] for each, own in zip(measured, places, strict=True)])
    return Paired(right, weights_of(groups), measured[0].clusters[places[0]])


def finding_of(interval: tuple[float, float]) -> str:
    """`better` or `worse` if the interval of a change leaves out 0, and otherwise empty."""
    return "worse" if interval[1] < 0 else "better" if interval[0] > 0 else ""


def differences(
    old: Condition, new: Condition, comparisons: int = 1
) -> Iterator[tuple[str, Difference | str]]:
    """Each metric that both have, with its paired change or the reason why it has none."""
    for name, after in new.measurements.items():
        before = old.measurements.get(name)
        if before is None or not before.rows or not after.rows:
            continue
        if old.view.metrics[name].unscored or new.view.metrics[name].unscored:
            yield name, "some rows could not be scored"
        elif not np.array_equal(old.cases[name][0], new.cases[name][0]):
            yield name, "the rows or their content differ"
        elif (both := paired([old, new], name)) is None:
            yield name, "the metric has other rules"
        else:
            was, right = both.right
            interval = change_interval(was, right, both.weights, both.clusters)
            broken, fixed = int(np.sum(was & ~right)), int(np.sum(~was & right))
            finding = finding_of(
                change_interval(was, right, both.weights, both.clusters, comparisons)
            )
            yield (
                name,
                Difference(before.accuracy, after.accuracy, interval, broken, fixed, finding),
            )
