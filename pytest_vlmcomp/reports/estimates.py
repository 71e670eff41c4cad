"""Each condition's accuracy and its change from a reference, averaged over its draws."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.reports.conditions import Condition, finding_of, paired
from pytest_vlmcomp.reports.published import published_for
from pytest_vlmcomp.reports.table import SAMPLE_MARK
from pytest_vlmcomp.results.intervals import accuracy_interval, change_interval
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
        return all(metric in d.measurements and d.measurements[metric].rows for d in self.draws)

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
    differs_in: tuple[str, ...]
    published: tuple[float, str] | None
    """The published accuracy, and a note on its source."""

    @property
    def finding(self) -> str:
        return finding_of(self.change_interval)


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
    return [
        # An interrupted study has draws that were never started.
        ConditionGroup(
            f"{run}: {name}" if uses[name] > 1 else name, (*filter(_has_rows, own),) or (*own,)
        )
        for (run, name), own in draws.items()
    ]


def short_labels(groups: Sequence[ConditionGroup]) -> tuple[str, list[str]]:
    """The model or mode that all groups share, and their labels without it."""
    labels = [group.label for group in groups]
    models, modes = zip(*(label.rsplit(" ", 1) for label in labels), strict=True)
    for common, own in ((models, modes), (modes, models)):
        if len(set(common)) == 1:
            return common[0], list(own)
    return "", labels


def _has_rows(condition: Condition) -> bool:
    return any(measured.rows for measured in condition.measurements.values())


def choose_metrics(groups: Sequence[ConditionGroup], patterns: Sequence[str]) -> list[str]:
    """Without patterns, each benchmark's total, or all its metrics if a condition lacks that."""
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
    """By its label, or by any of its run, model and mode that only it has."""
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
    """`against` is `best`, what names a condition, or None for the first that has the metric."""
    having = [each for each in groups if each.has(metric)]
    named = having[0] if against in (None, BEST) else find_group(groups, str(against))
    if named not in having:
        raise UsageError(
            f"{named.label} has no {metric}. Choose metrics that it has with --metric."
        )
    # Draws are paired by their number, since conditions with one seed draw alike.
    most = min((len(each.draws) for each in having if len(each.draws) > 1), default=1)
    conditions = [draw for each in having for draw in each.draws[:most]]
    common = paired(conditions, metric)
    if common is None:
        raise UsageError(f"The protocols of these conditions work out {metric} by different rules.")
    if not common.right.size:
        raise UsageError(
            f"The conditions scored no row of {metric} in common. Run them on the same data, "
            "with the same --vlm-limit and --vlm-seed."
        )
    ends = np.cumsum([len(each.draws[:most]) for each in having])
    right = dict(zip(having, np.split(common.right, ends[:-1]), strict=True))
    # Rounded, so that equal counts tie whichever rows they are of.
    by_draw = {each: np.round(100 * right[each] @ common.weights, 9) for each in having}
    accuracy = {each: float(by_draw[each].mean()) for each in having}
    comparisons = max(1, len(having) - 1)
    if against == BEST:
        having.sort(key=lambda each: -accuracy[each])
        # Any of them could have come first, so every pair counts.
        named, comparisons = having[0], max(1, len(having) * comparisons // 2)
    spread = common.weights, common.clusters
    lines = {
        each: Estimate(
            each,
            accuracy[each],
            accuracy_interval(right[each], *spread),
            tuple(by_draw[each].tolist()),
            accuracy[each] - accuracy[named],
            (0.0, 0.0)
            if each is named
            else change_interval(right[named], right[each], *spread, comparisons),
            tuple(_differences(named, each, metric)),
            _published(each, metric) if with_published else None,
        )
        for each in having
    }
    n, metrics = len(common.weights), [each.view.metrics[metric] for each in conditions]
    notes = list(_method_notes(having, comparisons, against == BEST, most))
    if (largest := max(each.expected for each in metrics)) > n:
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
        clusters=len(np.unique(common.clusters)),
        reference=lines[named],
        lines=tuple(lines.values()),
        is_ranked=against == BEST,
        is_total=metrics[0].is_total,
        marks=SAMPLE_MARK if is_sample else "",
        notes=tuple(notes),
    )


def _published(group: ConditionGroup, metric: str) -> tuple[float, str] | None:
    published = published_for(group.run.preset, group.mode)
    if not published or metric not in published.scores:
        return None
    return published.scores[metric], published.note(group.sections(metric))


def _method_notes(
    groups: Sequence[ConditionGroup], comparisons: int, is_ranked: bool, draws: int
) -> Iterator[str]:
    if comparisons > 1:
        why = ": every pair, since any could have come first" if is_ranked else ""
        yield f"Changes are corrected for {comparisons} comparisons a metric{why}."
    if draws > 1:
        yield f"A figure is the mean of {draws} draws, and its uncertainty covers draws and rows."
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
