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
from pytest_vlmcomp.results.measurements import Flags, Tally, examples_of, tallies_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun


@dataclass(frozen=True, slots=True)
class Evidence:
    tally: Tally
    threshold: float | None
    recorded: float | None
    unscored: tuple[Outcome, ...]
    """With the rows that do not count: a run that could not score them is not sound."""
    differences: tuple[Difference, ...]
    old: Flags | None
    """The record's outcome for each row of the tally, where the two can be paired."""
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
    for tally in tallies_of(run):
        is_recorded = tally.name in accuracies
        found = list(differences.from_baseline(tally, baseline))
        subsets = _recorded_subsets(tally, record) if is_recorded else []
        if is_recorded and not subsets:
            then = ", ".join(record[tally.benchmark].subsets)
            now = ", ".join(section.subset for section in tally.sections)
            found.append(Difference("data", f"The subsets are {then} in the record and {now} now."))
        for section in tally.sections:
            found += by_subset.get((section.benchmark, section.subset), ())
        unscored = tuple(o for s in tally.sections for o in s.outcomes if o.scores is None)
        comparable = subsets if not found else []
        missing, best = _reach(tally, baseline, record)
        yield Evidence(
            tally=tally,
            threshold=baseline.thresholds.get(tally.name),
            recorded=accuracies.get(tally.name),
            unscored=unscored,
            differences=tuple(dict.fromkeys(found)),
            old=_old(tally, comparable) if comparable and tally.outcomes and not unscored else None,
            missing=missing,
            best=best,
        )


def _recorded_subsets(tally: Tally, record: Record) -> list[RecordedSubset]:
    """One for each section, or none if the recorded metric is made of other subsets."""
    recorded = record[tally.benchmark].subsets
    sources = {name for name, subset in recorded.items() if tally.name in subset.accuracy}
    if (sources or set(recorded)) != {section.subset for section in tally.sections}:
        return []
    return [recorded[section.subset] for section in tally.sections]


def _old(tally: Tally, subsets: list[RecordedSubset]) -> Flags:
    right_marks = RIGHT_MARKS[tally.part]
    old: list[bool] = []
    for section, recorded in zip(tally.sections, subsets, strict=True):
        marks = dict(zip(recorded.ids, recorded.outcomes, strict=True))
        old += [marks[o.example.id] in right_marks for o in section.outcomes if o.example.counted]
    return np.array(old, dtype=bool)


def _reach(tally: Tally, baseline: Baseline, record: Record) -> tuple[int, float]:
    """How many rows are missing, and the best accuracy that they could bring."""
    sizes: Counter[str] = Counter()
    unplaced = differences.rows_beyond_limit(tally, baseline)
    for section in tally.sections:
        recorded = recorded_subset(record, section)
        if recorded and is_cut_short(section, recorded):
            sizes.update(recorded.group_sizes if tally.is_macro else {"": recorded.counted})
            unplaced = max(0, unplaced - len(recorded.ids) + len(list(examples_of(section))))
        else:
            sizes.update(_group(tally, row.group) for row in examples_of(section) if row.counted)
    missing = sum(sizes.values()) + unplaced - len(tally.outcomes)
    if missing <= 0:
        return 0, tally.percent(tally.right)
    wrong = Counter(
        _group(tally, tally.outcomes[row].example.group)
        for row in np.flatnonzero(~tally.right).tolist()
    )
    # Rows of unknown group may dilute any group or start new ones, so allow for both.
    groups = max(1, len(sizes) + unplaced) if tally.is_macro else 1
    lost = sum(count / max(count, sizes.get(name, 0) + unplaced) for name, count in wrong.items())
    return missing, 100 * (1 - lost / groups)


def _group(tally: Tally, name: str | None) -> str:
    return (name or "") if tally.is_macro else ""
