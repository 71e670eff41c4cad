"""The models and modes on a page, from one run or several, and the changes between them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.view import ModeView
from pytest_vlmcomp.results.intervals import change_interval
from pytest_vlmcomp.results.measurements import Labels, Measurement, measurements_of
from pytest_vlmcomp.results.metrics import metric_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Run

Runs = Mapping[str, tuple[Run, Sequence[Judgement]]]
"""Each run with its verdicts, by a name for people."""


@dataclass(frozen=True)
class Condition:
    """One model in one mode, in one run."""

    label: str
    view: ModeView
    measurements: Mapping[str, Measurement]

    @cached_property
    def lined_up(self) -> dict[str, tuple[int, Labels]]:
        """For each metric, a hash of its cases, and an order of them that any run would share."""
        lined_up = {}
        for name, measured in self.measurements.items():
            rows = np.array([hash(row_key(row)) for row in measured.rows], dtype=np.int64)
            cases = np.bitwise_xor.reduceat(rows, measured.starts)
            lined_up[name] = hash(np.sort(cases).tobytes()), np.argsort(cases)
        return lined_up


@dataclass(frozen=True, slots=True)
class Difference:
    """A metric of one condition against another's on the same rows, in points."""

    old: float
    new: float
    interval: tuple[float, float]
    broken: int
    fixed: int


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
            conditions.append(Condition(label, view, measurements))
    return conditions


def row_key(outcome: Outcome) -> tuple[str, ...]:
    """Equal for two outcomes only if they are of the same row with the same content."""
    example = outcome.example
    return example.benchmark, example.subset, example.id, outcome.content


def differences(old: Condition, new: Condition) -> Iterator[tuple[str, Difference | str]]:
    """Each metric that both have, with its paired change or the reason why it has none."""
    for name, after in new.measurements.items():
        before = old.measurements.get(name)
        if before is None or not before.rows or not after.rows:
            continue
        (old_cases, old_order), (new_cases, order) = old.lined_up[name], new.lined_up[name]
        if old.view.metrics[name].unscored or new.view.metrics[name].unscored:
            yield name, "some rows could not be scored"
        elif old_cases != new_cases:
            yield name, "the rows or their content differ"
        elif (before.measure, before.is_macro) != (after.measure, after.is_macro):
            yield name, "the metric has other rules"
        else:
            was, right = before.right[old_order], after.right[order]
            interval = change_interval(was, right, after.weights[order], after.clusters[order])
            broken, fixed = int(np.sum(was & ~right)), int(np.sum(~was & right))
            yield name, Difference(before.accuracy, after.accuracy, interval, broken, fixed)
