"""The models and modes of one run or several, and how two of them differ."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_vlmcomp.gate.verdict import Change, Judgement
from pytest_vlmcomp.reports.view import ModeView
from pytest_vlmcomp.results.measurements import Measurement, measurements_of
from pytest_vlmcomp.results.metrics import metric_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Run
from pytest_vlmcomp.results.significance import FALSE_ALARM_RATE

Runs = Mapping[str, tuple[Run, Sequence[Judgement]]]
"""Each run with its verdicts, by a name for people."""


@dataclass(frozen=True, eq=False)
class Condition:
    """One model in one mode, in one run."""

    label: str
    view: ModeView
    measurements: Mapping[str, Measurement]
    run_name: str

    def has(self, metric: str) -> bool:
        return metric in self.measurements and bool(self.measurements[metric].rows)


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
            label = f"{name}: " if names[key] > 1 else ""
            conditions.append(_condition(label + " ".join(key), part, judged.get(key), name))
    return conditions


def row_key(outcome: Outcome) -> tuple[str, ...]:
    """Equal for two outcomes only if they are of the same row with the same content."""
    example = outcome.example
    return example.benchmark, example.subset, example.id, outcome.content


def on_common_rows(conditions: Sequence[Condition], metric: str) -> list[Condition]:
    """The conditions, each cut to the rows of a metric that all scored with the same content."""
    rows = [condition.measurements[metric].rows for condition in conditions]
    common = set.intersection(*({row_key(row) for row in own if row.is_scored} for own in rows))
    return [
        condition if len(own) == len(common) else _cut(condition, metric, common)
        for condition, own in zip(conditions, rows, strict=True)
    ]


def finding_of(change: Change, comparisons: int) -> str:
    """`better` or `worse` if chance cannot explain a change, among that many. Otherwise empty."""
    level = FALSE_ALARM_RATE / 2 / comparisons
    return "worse" if change.p_value <= level else "better" if change.p_gain <= level else ""


def _condition(label: str, run: ModeRun, judgement: Judgement | None, run_name: str) -> Condition:
    measurements = {measured.name: measured for measured in measurements_of(run)}
    metrics = {name: metric_of(measured) for name, measured in measurements.items()}
    return Condition(label, ModeView(run, metrics, judgement), measurements, run_name)


def _cut(condition: Condition, metric: str, keys: set[tuple[str, ...]]) -> Condition:
    """The other rows become pending, so that a bundle that loses a row is left out whole."""
    measured = condition.measurements[metric]
    sections = []
    for section in measured.sections:
        kept = tuple(row for row in section.outcomes if row_key(row) in keys)
        rest = tuple(row.example for row in section.outcomes if row_key(row) not in keys)
        if kept:
            sections.append(replace(section, outcomes=kept, pending=section.pending + rest))
    subsets = {measured.benchmark: tuple(section.subset for section in sections)}
    run = replace(condition.view.run, sections=tuple(sections), subset_names=subsets)
    return _condition(condition.label, run, None, condition.run_name)
