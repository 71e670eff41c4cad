"""One metric set beside its baseline: the facts that a verdict rests on."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.gate import differences
from pytest_vlmcomp.gate.baseline import Baseline
from pytest_vlmcomp.gate.differences import Difference
from pytest_vlmcomp.gate.proof import Pairs
from pytest_vlmcomp.gate.record import (
    RIGHT_MARKS,
    Record,
    RecordedSubset,
    accuracies_in,
    is_cut_short,
    recorded_subset,
    scores_digest,
)
from pytest_vlmcomp.results.measurements import Measurement, measurements_of, pooled
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method, ModeRun

POOL = Measure("(pooled)")
"""Stands in for a total that must be proved, where the run has none."""


@dataclass(frozen=True, slots=True)
class Evidence:
    measured: Measurement
    threshold: float | None
    no_worse_than: float | None
    recorded: float | None
    unscored: tuple[Outcome, ...]
    """With the rows that do not count: a run that could not score them is not sound."""
    differences: tuple[Difference, ...]
    pairs: Pairs | None
    """None unless the run's rows can be paired with the record's."""
    is_identical: bool
    """Every score is the record's, scale aside."""
    missing: int
    """Cases that were not tried, or lie beyond a smaller limit than the baseline's."""
    best: float
    """The accuracy if every missing case were right."""


def gather(
    run: ModeRun, baseline: Baseline, record: Record, no_worse_than: float | None
) -> Iterator[Evidence]:
    """`no_worse_than` is the command line's."""
    accuracies = accuracies_in(record)
    by_subset, identical = {}, set()
    for section in run.sections:
        if recorded := recorded_subset(record, section):
            by_subset[section.benchmark, section.subset] = differences.from_record(
                section, recorded
            )
            if recorded.scores == scores_digest(section):
                identical.add((section.benchmark, section.subset))
    for measured, limit in _with_limits(measurements_of(run), baseline, no_worse_than):
        keys = [(section.benchmark, section.subset) for section in measured.sections]
        found = list(differences.from_baseline(measured, baseline))
        is_recorded = measured.name in accuracies
        if is_recorded and not _has_recorded_sources(measured, record):
            then = ", ".join(record[measured.benchmark].subsets)
            now = ", ".join(section.subset for section in measured.sections)
            found.append(Difference("data", f"The subsets are {then} in the record and {now} now."))
        found += (difference for key in keys for difference in by_subset.get(key, ()))
        unscored = tuple(o for s in measured.sections for o in s.outcomes if o.scores is None)
        is_recorded |= measured.measure is POOL and all(key in by_subset for key in keys)
        pairs = None
        if is_recorded and measured.outcomes and not found and not unscored:
            pairs = _pairs(measured, record[measured.benchmark].subsets)
        missing, best = _reach(measured, baseline, record)
        yield Evidence(
            measured=measured,
            threshold=baseline.thresholds.get(measured.name),
            no_worse_than=limit,
            recorded=accuracies.get(measured.name),
            unscored=unscored,
            differences=tuple(dict.fromkeys(found)),
            pairs=pairs,
            is_identical=identical.issuperset(keys) and not (pairs and pairs.flips.any()),
            missing=missing,
            best=best,
        )


def _with_limits(
    measurements: Sequence[Measurement], baseline: Baseline, for_totals: float | None
) -> Iterator[tuple[Measurement, float | None]]:
    """Each with the loss that it must rule out. Without a total, what ran takes its place."""
    for benchmark in dict.fromkeys(measured.benchmark for measured in measurements):
        parts = [measured for measured in measurements if measured.benchmark == benchmark]
        totals = [m for m in parts if m.is_total]
        totals = totals or [m for m in parts if m.measure == m.sections[0].main]
        limit = for_totals
        if limit is None:
            limit = baseline.no_worse_than_of(
                totals[0].name if len(totals) == 1 else benchmark, True
            )
        for measured in parts:
            own = baseline.no_worse_than_of(measured.name, False)
            if len(totals) == 1 and measured is totals[0] and limit is not None:
                # A subset that stands in for the total keeps a stricter limit of its own.
                own = limit if own is None or measured.is_total else min(own, limit)
            yield measured, own
        if len(totals) > 1 and limit is not None:
            yield replace(pooled(totals), measure=POOL), limit


def _has_recorded_sources(measured: Measurement, record: Record) -> bool:
    recorded = record[measured.benchmark].subsets
    sources = {name for name, subset in recorded.items() if measured.name in subset.accuracy}
    return (sources or set(recorded)) == {section.subset for section in measured.sections}


def _pairs(measured: Measurement, subsets: Mapping[str, RecordedSubset]) -> Pairs:
    rows: dict[str, dict[str, tuple[bool, float]]] = {}
    scales: dict[Method, set[str]] = {}
    for section in measured.sections:
        recorded = subsets[section.subset]
        across = (section.main if measured.is_total else measured.measure).across
        right = [mark in RIGHT_MARKS[across] for mark in recorded.outcomes]
        margins = [0.0] * len(right)
        if recorded.margins:
            margins = recorded.margins.across(across).tolist()
            scales.setdefault(section.method, set()).add(section.subset)
        rows[section.subset] = dict(
            zip(recorded.ids, zip(right, margins, strict=True), strict=True)
        )
    before = [rows[row.example.subset][row.example.id] for row in measured.rows]
    old_margins = measured.worst(margin for _, margin in before)
    places = [
        np.flatnonzero([row.example.subset in names for row in measured.outcomes])
        for names in scales.values()
    ]
    return Pairs(
        measured.all_of(was_right for was_right, _ in before),
        measured.right,
        measured.weights,
        measured.clusters,
        [(at, old_margins[at], measured.margins[at]) for at in places if len(at)],
    )


def _reach(measured: Measurement, baseline: Baseline, record: Record) -> tuple[int, float]:
    """How many rows are missing, and the best accuracy that they could bring."""
    sizes: Counter[str] = Counter()
    unplaced = differences.rows_beyond_limit(measured, baseline)
    for section in measured.sections:
        recorded = recorded_subset(record, section)
        if recorded and is_cut_short(section, recorded):
            size = recorded.cases.get(measured.name, recorded.counted)
            sizes.update(recorded.group_sizes if measured.is_macro else {"": size})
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
