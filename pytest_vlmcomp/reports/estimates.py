"""Each condition's accuracy and its change from a reference, averaged over its draws."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from statistics import fmean

import numpy as np

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.gate.pairing import changes_between
from pytest_vlmcomp.gate.verdict import Change
from pytest_vlmcomp.reports.conditions import Condition, finding_of, on_common_rows
from pytest_vlmcomp.reports.published import published_for
from pytest_vlmcomp.reports.table import SAMPLE_MARK, early_stop_notes
from pytest_vlmcomp.results.intervals import accuracy_interval, change_interval
from pytest_vlmcomp.results.measurements import Flags, Floats, Labels
from pytest_vlmcomp.results.run import Mode, ModeRun, Section
from pytest_vlmcomp.wording import some

BEST = "best"


@dataclass(frozen=True, eq=False)
class ConditionGroup:
    """A condition, or several that differ only in their draw of the demonstrations."""

    label: str
    draws: tuple[Condition, ...]

    @property
    def run(self) -> ModeRun:
        return self.draws[0].view.run

    @property
    def mode(self) -> Mode:
        return replace(self.run.mode, draw=None)

    def has(self, metric: str) -> bool:
        return all(draw.has(metric) for draw in self.draws)

    def cases(self, metric: str) -> tuple[Flags, Floats, Labels]:
        """Whether each case is right in each draw, and its weight and cluster, in a fixed order."""
        right = []
        for draw in self.draws:
            measured = draw.measurements[metric]
            examples = [row.example for row in measured.outcomes]
            keys = [f"{each.subset}/{each.case_in(measured.measure)}" for each in examples]
            order = sorted(range(len(keys)), key=keys.__getitem__)
            right.append(measured.right[order])
        return np.array(right), measured.weights[order], measured.clusters[order]

    def by_draw(self, metric: str) -> tuple[float, ...]:
        return tuple(draw.measurements[metric].accuracy for draw in self.draws)

    def sections(self, metric: str) -> tuple[Section, ...]:
        return self.draws[0].measurements[metric].sections


@dataclass(frozen=True, slots=True)
class Estimate:
    """One group's accuracy in percent, and its change from the reference in points."""

    group: ConditionGroup
    accuracy: float
    interval: tuple[float, float]
    by_draw: tuple[float, ...]
    change: float
    change_interval: tuple[float, float]
    finding: str
    """`better`, `worse`, or empty if chance could explain the change."""
    differs_in: tuple[str, ...]
    published: tuple[float, str] | None
    """The published accuracy, and a note on its source."""


@dataclass(frozen=True, slots=True)
class MetricEstimates:
    metric: str
    n: int
    clusters: int
    reference: Estimate
    lines: tuple[Estimate, ...]
    is_ranked: bool
    is_total: bool
    marks: str
    notes: tuple[str, ...]

    def is_best(self, line: Estimate) -> bool:
        """True if it has the highest accuracy as printed, unless all have the same."""
        figures = {round(each.accuracy, 1) for each in self.lines}
        return len(figures) > 1 and round(line.accuracy, 1) == max(figures)


def group_draws(conditions: Sequence[Condition]) -> list[ConditionGroup]:
    draws: dict[tuple[str, str], list[Condition]] = {}
    for each in conditions:
        run = each.view.run
        name = f"{run.model} {replace(run.mode, draw=None).name}"
        draws.setdefault((each.run_name, name), []).append(each)
    uses = Counter(name for _, name in draws)
    groups = []
    for (run_name, name), own in draws.items():
        # An interrupted study has draws that were never started.
        started = [draw for draw in own if any(map(draw.has, draw.measurements))]
        label = f"{run_name}: {name}" if uses[name] > 1 else name
        groups.append(ConditionGroup(label, tuple(started or own)))
    return groups


def short_labels(groups: Sequence[ConditionGroup]) -> tuple[str, list[str]]:
    """The model or mode that all groups share, and their labels without it."""
    labels = [group.label for group in groups]
    models, modes = zip(*(label.rsplit(" ", 1) for label in labels), strict=True)
    for common, own in ((models, modes), (modes, models)):
        if len(set(common)) == 1:
            return common[0], list(own)
    return "", labels


def choose_metrics(groups: Sequence[ConditionGroup], patterns: Sequence[str]) -> list[str]:
    """By default, each benchmark's total, or all its metrics if a condition has no total."""
    known = {
        name: measured
        for group in groups
        for name, measured in group.draws[0].measurements.items()
        if group.has(name)
    }
    having = {name: {each for each in groups if each.has(name)} for name in known}
    chosen: list[str] = []
    for pattern in patterns:
        if not (found := [name for name in known if fnmatchcase(name, pattern)]):
            raise unknown_name("metric", pattern, known)
        chosen += found
    for benchmark in () if patterns else dict.fromkeys(m.benchmark for m in known.values()):
        own = [name for name in known if known[name].benchmark == benchmark]
        everyone = set().union(*(having[name] for name in own))
        chosen += [name for name in own if known[name].is_total and having[name] == everyone] or own
    if not any(len(having[name]) >= min(2, len(groups)) for name in chosen):
        raise UsageError("No two of these conditions scored the same rows: they share no metric.")
    return list(dict.fromkeys(chosen))


def find_group(groups: Sequence[ConditionGroup], text: str) -> ConditionGroup:
    """The group that has this label, or the only one with this run, model or mode."""
    words = {word.rstrip(":") for word in text.split()}
    found = [each for each in groups if each.label == text] or [
        each for each in groups if words <= {each.draws[0].run_name, each.run.model, each.mode.name}
    ]
    if len(found) != 1:
        labels = some([repr(each.label) for each in found or groups], 20)
        fits = "fits several conditions" if found else "names no condition"
        raise UsageError(f"--against {text!r} {fits}. Give {BEST}, or one of: {labels}.")
    return found[0]


def estimate_metric(
    groups: Sequence[ConditionGroup], metric: str, against: str | None, with_published: bool
) -> MetricEstimates:
    """`against` is `best`, a condition's name, or None for the first that has the metric."""
    having = [each for each in groups if each.has(metric)]
    named = having[0] if against in (None, BEST) else find_group(groups, str(against))
    if named not in having:
        raise UsageError(
            f"{named.label} has no {metric}. Choose metrics that it has with --metric."
        )
    # Draws are paired by their number, since conditions with one seed draw alike.
    most = min((len(each.draws) for each in having if len(each.draws) > 1), default=1)
    conditions = [draw for each in having for draw in each.draws[:most]]
    common = on_common_rows(conditions, metric)
    if not all(each.has(metric) for each in common):
        raise UsageError(
            f"The conditions scored no row of {metric} in common. Run them on the same data, "
            "with the same --vlm-limit and --vlm-seed."
        )
    remaining = iter(common)
    cut = {g: replace(g, draws=tuple(next(remaining) for _ in g.draws[:most])) for g in having}
    accuracy = {each: fmean(cut[each].by_draw(metric)) for each in having}
    comparisons = max(1, len(having) - 1)
    if against == BEST:
        having.sort(key=lambda each: -accuracy[each])
        # Any of them could have come first, so every pair counts.
        named, comparisons = having[0], max(1, len(having) * comparisons // 2)
    lines = {
        each: Estimate(
            each,
            accuracy[each],
            accuracy_interval(*cut[each].cases(metric)),
            cut[each].by_draw(metric),
            accuracy[each] - accuracy[named],
            *_bounds_and_finding(cut[named], cut[each], metric, comparisons),
            tuple(_differences(named, each, metric)),
            _published(each, metric) if with_published else None,
        )
        for each in having
    }
    measured, metrics = common[0].measurements[metric], [c.view.metrics[metric] for c in conditions]
    n = len(measured.right)
    notes = list(_method_notes(having, comparisons, against == BEST, most))
    for each, own in zip(conditions, metrics, strict=True):
        notes += early_stop_notes(each.label, [own])
    if (largest := max(own.n if own.decided_early else own.expected for own in metrics)) > n:
        notes.append(
            f"WARNING: {metric.partition('/')[0]} is cut to the rows that every condition scored "
            "with the same content. Some have more."
        )
    if lacking := [each.label for each in groups if each not in having]:
        notes.append(f"Left out where they have no scored row: {some(lacking)}.")
    is_sample = largest > n or any(each.is_sample for each in metrics)
    return MetricEstimates(
        metric=metric,
        n=n,
        clusters=len(np.unique(measured.clusters)),
        reference=lines[named],
        lines=tuple(lines.values()),
        is_ranked=against == BEST,
        is_total=metrics[0].is_total,
        marks=SAMPLE_MARK if is_sample else "",
        notes=tuple(notes),
    )


def _bounds_and_finding(
    old: ConditionGroup, new: ConditionGroup, metric: str, comparisons: int
) -> tuple[tuple[float, float], str]:
    """The gate's bounds for one pair of runs. With draws, an interval that covers them too."""
    if old is new:
        return (0.0, 0.0), ""
    if not (change := _changes(old.draws[0], new.draws[0]).get(metric)):
        raise UsageError(f"The protocols of these conditions work out {metric} by different rules.")
    if len(old.draws) == len(new.draws) == 1:
        return change.interval, finding_of(change, comparisons)
    low, high = change_interval(old.cases(metric)[0], *new.cases(metric), comparisons)
    return (low, high), "worse" if high < 0 else "better" if low > 0 else ""


@cache
def _changes(old: Condition, new: Condition) -> dict[str, Change]:
    return changes_between(old.view.run, new.view.run)


def _published(group: ConditionGroup, metric: str) -> tuple[float, str] | None:
    published = published_for(group.run.preset, group.mode)
    stopped_early = any(section.decided_early for section in group.sections(metric))
    if not published or metric not in published.scores or stopped_early:
        return None
    return published.scores[metric], published.note(group.sections(metric))


def _method_notes(
    groups: Sequence[ConditionGroup], comparisons: int, is_ranked: bool, draws: int
) -> Iterator[str]:
    if comparisons > 1:
        why = ": every pair, since any could have come first" if is_ranked else ""
        yield f"Tests are at 5%, corrected for {comparisons} comparisons a metric{why}."
    elif len(groups) > 1:
        yield "Tests are at 5%."
    if draws > 1:
        yield f"With {draws} draws, a figure is their mean, and its bounds are corrected too."
    if any(len(each.draws) > draws for each in groups):
        yield f"Only the first {draws} draws are used, since one condition has no more."
    if any(each.mode.shots and len(each.draws) == 1 for each in groups):
        yield "With one draw, the luck of the demonstrations is not measured: see --vlm-draws."


def _differences(old: ConditionGroup, new: ConditionGroup, metric: str) -> Iterator[str]:
    """What differs between two groups, leaving out differences that others imply."""
    methods = [[section.method for section in each.sections(metric)] for each in (old, new)]

    def method_differs(field: str) -> bool:
        return len({frozenset(getattr(method, field) for method in own) for own in methods}) > 1

    a, b = old.mode, new.mode
    facts = sorted({fact for fact, _ in old.run.model_facts.items() ^ new.run.model_facts.items()})
    if old.run.model != new.run.model:
        facts = ["model", *(fact for fact in facts if fact in ("device", "dtype", "quantize"))]
    yield from facts
    found = {
        "shots": a.shots != b.shots,
        "demonstrations": bool(a.demos and b.demos and a.demos != b.demos),
        "selection": a.nearest != b.nearest,
        "ablation": a.ablation != b.ablation,
        "scorer": method_differs("scorer"),
        "protocol": method_differs("protocol"),
    }
    explained = any(found[what] for what in ("shots", "ablation", "scorer", "protocol"))
    found["prompt"] = a.prompt != b.prompt or (method_differs("prompts") and not explained)
    if not any(found[what] for what in ("shots", "selection", "ablation", "protocol")):
        found["demonstrations"] |= method_differs("demonstrations")
    yield from (what for what, differs in found.items() if differs)
