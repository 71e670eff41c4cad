"""One metric set beside its baseline: the facts that a verdict rests on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pytest_vlmcomp.gate import differences
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.differences import Difference
from pytest_vlmcomp.gate.record import (
    RIGHT_MARKS,
    Record,
    RecordedSubset,
    accuracies_in,
    is_cut_short,
    recorded_subset,
)
from pytest_vlmcomp.results.measurements import Flags, Measurement, measurements_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun


@dataclass(frozen=True, slots=True)
class Evidence:
    measured: Measurement
    threshold: float | None
    recorded: float | None
    unscored: tuple[Outcome, ...]
    """With the rows that do not count: a run that could not score them is not sound."""
    differences: tuple[Difference, ...]
    old: Flags | None
    """The record's outcome for each row of the measured, where the two can be paired."""
    missing: int
    """Rows that were not tried, or lie beyond a smaller limit than the baseline's."""
    best: float
    """The accuracy if every missing row were right."""


def gather(run: ModeRun, baseline: Baseline, record: Record) -> Iterator[Evidence]:
    accuracies = accuracies_in(record)
    by_subset = {
        (section.benchmark, section.subset): differences.from_record(section, recorded)
        for section in run.sections
        if (recorded := recorded_subset(record, section))
    }
    for measured in measurements_of(run):
        is_recorded = measured.name in accuracies
        found = list(differences.from_baseline(measured, baseline))
        subsets = _recorded_subsets(measured, record) if is_recorded else []
        if is_recorded and not subsets:
            then = ", ".join(record[measured.benchmark].subsets)
            now = ", ".join(section.subset for section in measured.sections)
            found.append(Difference("data", f"The subsets are {then} in the record and {now} now."))
        for section in measured.sections:
            found += by_subset.get((section.benchmark, section.subset), ())
        unscored = tuple(o for s in measured.sections for o in s.outcomes if o.scores is None)
        comparable = subsets if not found else []
        missing, best = _reach(measured, baseline, record)
        yield Evidence(
            measured=measured,
            threshold=baseline.thresholds.get(measured.name),
            recorded=accuracies.get(measured.name),
            unscored=unscored,
            differences=tuple(dict.fromkeys(found)),
            old=_old(measured, comparable)
            if comparable and measured.outcomes and not unscored
            else None,
            missing=missing,
            best=best,
        )


def _recorded_subsets(measured: Measurement, record: Record) -> list[RecordedSubset]:
    """One for each section, or none if the recorded metric is made of other subsets."""
    recorded = record[measured.benchmark].subsets
    sources = {name for name, subset in recorded.items() if measured.name in subset.accuracy}
    if (sources or set(recorded)) != {section.subset for section in measured.sections}:
        return []
    return [recorded[section.subset] for section in measured.sections]


def _old(measured: Measurement, subsets: list[RecordedSubset]) -> Flags:
    marks = {
        section.subset: dict(zip(recorded.ids, recorded.outcomes, strict=True))
        for section, recorded in zip(measured.sections, subsets, strict=True)
    }
    right = RIGHT_MARKS[measured.measure.across]
    return measured.all_of(marks[o.example.subset][o.example.id] in right for o in measured.rows)


def _reach(measured: Measurement, baseline: Baseline, record: Record) -> tuple[int, float]:
    """How many rows are missing, and the best accuracy that they could bring."""
    sizes: Counter[str] = Counter()
    unplaced = differences.rows_beyond_limit(measured, baseline)
    for section in measured.sections:
        recorded = recorded_subset(record, section)
        if recorded and is_cut_short(section, recorded):
            sizes.update(recorded.group_sizes if measured.is_macro else {"": recorded.counted})
            unplaced = max(0, unplaced - len(recorded.ids) + len(section.examples))
        else:
            cases = {row.case_in(measured.measure): row.group for row in section.examples}
            sizes.update(_group(measured, cases[case]) for case in cases if case is not None)
    missing = sum(sizes.values()) + unplaced - len(measured.outcomes)
    if missing <= 0:
        return 0, measured.accuracy
    wrong = Counter(
        _group(measured, measured.outcomes[row].example.group)
        for row in np.flatnonzero(~measured.right).tolist()
    )
    # Rows of unknown group may dilute any group or start new ones, so allow for both.
    groups = max(1, len(sizes) + unplaced) if measured.is_macro else 1
    lost = sum(count / max(count, sizes.get(name, 0) + unplaced) for name, count in wrong.items())
    return missing, 100 * (1 - lost / groups)


def _group(measured: Measurement, name: str | None) -> str:
    return (name or "") if measured.is_macro else ""
