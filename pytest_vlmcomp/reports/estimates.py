"""Each condition's accuracy and its change from a reference, averaged over its draws."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cache
from statistics import fmean

import numpy as np

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.gate.pairing import changes_between
from pytest_vlmcomp.gate.verdict import Change
from pytest_vlmcomp.reports.published import PUBLISHED
from pytest_vlmcomp.reports.table import SAMPLE_MARK, is_best
from pytest_vlmcomp.reports.view import Condition, finding_of, row_key
from pytest_vlmcomp.results.intervals import accuracy_interval, change_interval
from pytest_vlmcomp.results.measurements import Flags, Floats, Labels
from pytest_vlmcomp.results.run import ModeRun
from pytest_vlmcomp.wording import some

BEST = "best"

Draws = Sequence[Condition]
"""A condition, or several that differ only in their draw of the demonstrations."""
Groups = Mapping[str, Draws]
"""By label."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """One group's accuracy in percent, and its change from the reference in points."""

    label: str
    run: ModeRun
    accuracy: float
    interval: tuple[float, float]
    by_draw: Sequence[float]
    change: float
    change_interval: tuple[float, float]
    finding: str
    differs_in: Sequence[str]
    published: tuple[float, str] | None
    """The published accuracy, and a note on its source."""


class MetricEstimates:
    """Every group that has a metric, compared on the rows and draws that all of them have."""

    def __init__(self, groups: Groups, metric: str, against: str | None, published: bool) -> None:
        """`against` is `best`, a condition's name, or None for the first that has the metric."""
        self.metric, self.is_ranked = metric, against == BEST
        having = _having(groups, metric)
        base = next(iter(having)) if against is None or against == BEST else _find(groups, against)
        if base not in having:
            raise UsageError(f"{base} has no {metric}. Choose metrics that it has with --metric.")
        # Draws are paired by their number, since conditions with one seed draw alike.
        most = min((len(draws) for draws in having.values() if len(draws) > 1), default=1)
        used = {label: draws[:most] for label, draws in having.items()}
        whole = [draw.measurements[metric] for draws in used.values() for draw in draws]
        common = set.intersection(*({row_key(r) for r in m.rows if r.is_scored} for m in whole))
        cut = {label: [_cut(draw, metric, common) for draw in used[label]] for label in used}
        accuracies = {label: [d.measurements[metric].accuracy for d in cut[label]] for label in cut}
        labels, self._comparisons = list(cut), max(1, len(cut) - 1)
        if self.is_ranked:
            labels.sort(key=lambda label: -fmean(accuracies[label]))
            # Any of them could have come first, so every pair counts.
            base, self._comparisons = labels[0], max(1, len(cut) * (len(cut) - 1) // 2)

        self.lines = [
            Estimate(
                label,
                having[label][0].run,
                fmean(accuracies[label]),
                accuracy_interval(*_cases(cut[label], metric)),
                accuracies[label],
                fmean(accuracies[label]) - fmean(accuracies[base]),
                *self._bounds_and_finding(cut[base], cut[label]),
                _differences(having[base][0], having[label][0], metric),
                _published(having[label][0], metric) if published else None,
            )
            for label in labels
        ]
        self.reference = self.lines[labels.index(base)]

        measured = cut[base][0].measurements[metric]
        self.n, self.clusters = len(measured.right), len(np.unique(measured.clusters))
        self.is_total = whole[0].is_total
        is_cut = any(len(m.right) + (0 if m.decided_early else m.pending) > self.n for m in whole)
        is_sample = any(section.is_sample for each in whole for section in each.sections)
        self.marks = SAMPLE_MARK if is_cut or is_sample else ""

        self.notes = list(self._notes(having, most))
        if is_cut:
            self.notes.append(
                f"WARNING: {measured.benchmark} is cut to the rows that every condition scored "
                "with the same content. Some have more."
            )
        if lacking := [label for label in groups if label not in having]:
            self.notes.append(f"Left out where they have no scored row: {some(lacking)}.")

    def is_best(self, line: Estimate) -> bool:
        return is_best(line.accuracy, (each.accuracy for each in self.lines))

    def _bounds_and_finding(self, old: Draws, new: Draws) -> tuple[tuple[float, float], str]:
        """The gate's bounds for one pair of runs. With draws, an interval that covers them too."""
        if old is new:
            return (0.0, 0.0), "best" if self.is_ranked else "reference"
        metric, unclear = self.metric, "may be best" if self.is_ranked else "unclear"
        if not (change := _changes(old[0], new[0]).get(metric)):
            raise UsageError(f"These conditions' protocols work out {metric} by different rules.")
        if len(old) == len(new) == 1:
            return change.interval, finding_of(change, self._comparisons) or unclear
        low, high = change_interval(_cases(old, metric)[0], *_cases(new, metric), self._comparisons)
        return (low, high), "worse" if high < 0 else "better" if low > 0 else unclear

    def _notes(self, groups: Groups, draws: int) -> Iterator[str]:
        if self._comparisons > 1:
            why = ": every pair, since any could have come first" if self.is_ranked else ""
            yield f"Tests are at 5%, corrected for {self._comparisons} comparisons per metric{why}."
        if draws > 1:
            yield f"Figures are means of {draws} draws. Their changes have corrected 95% intervals."
        if any(len(own) > draws for own in groups.values()):
            yield f"Only the first {draws} draws are used, since one condition has no more."
        if any(own[0].run.mode.shots and len(own) == 1 for own in groups.values()):
            yield "One draw does not show how results vary with demonstrations: see --vlm-draws."
        for draw in (draw for own in groups.values() for draw in own[:draws]):
            if (measured := draw.measurements[self.metric]).decided_early:
                n, total = len(measured.right), len(measured.right) + measured.pending
                yield f"{draw.label}: {self.metric} was decided on {n:,} of {total:,} rows."


def group_draws(conditions: Sequence[Condition]) -> Groups:
    """Group conditions that differ only in their draw, and take its number out of their modes."""
    draws = defaultdict(list)
    for each in conditions:
        run = replace(each.run, mode=replace(each.run.mode, draw=None))
        draws[each.run_name, f"{run.model} {run.mode.name}"].append(replace(each, run=run))
    uses = Counter(name for _, name in draws)
    groups = {}
    for (run_name, name), own in draws.items():
        # An interrupted study has draws that were never started.
        started = [draw for draw in own if any(map(draw.has, draw.measurements))]
        groups[f"{run_name}: {name}" if uses[name] > 1 else name] = started or own
    return groups


def choose_metrics(groups: Groups, patterns: Sequence[str]) -> list[str]:
    """By default, each benchmark's total, or all its metrics if a condition has no total."""
    known = {n: m for first, *_ in groups.values() for n, m in first.measurements.items()}
    having = {name: set(_having(groups, name)) for name in known if _having(groups, name)}
    chosen: list[str] = []
    for pattern in patterns:
        if not (found := [name for name in having if fnmatchcase(name, pattern)]):
            raise unknown_name("metric", pattern, having)
        chosen += found
    for benchmark in () if patterns else dict.fromkeys(known[name].benchmark for name in having):
        own = [name for name in having if known[name].benchmark == benchmark]
        everyone = set().union(*(having[name] for name in own))
        chosen += [name for name in own if known[name].is_total and having[name] == everyone] or own
    if not any(len(having[name]) >= min(2, len(groups)) for name in chosen):
        raise UsageError("No two of these conditions scored the same rows: they share no metric.")
    return list(dict.fromkeys(chosen))


def _having(groups: Groups, metric: str) -> Groups:
    return {label: own for label, own in groups.items() if all(draw.has(metric) for draw in own)}


def _find(groups: Groups, text: str) -> str:
    """The text if it is a label, or else that of the only group with this run, model or mode."""
    if text in groups:
        return text
    words = {word.rstrip(":") for word in text.split()}
    parts = {label: {c.run_name, c.run.model, c.run.mode.name} for label, (c, *_) in groups.items()}
    found = [label for label in groups if words <= parts[label]]
    if len(found) != 1:
        labels = some([repr(label) for label in found or groups], 20)
        fits = "fits several conditions" if found else "names no condition"
        raise UsageError(f"--against {text!r} {fits}. Give {BEST}, or one of: {labels}.")
    return found[0]


def _cut(condition: Condition, metric: str, keys: set[tuple[str, ...]]) -> Condition:
    """Keep only these rows. The others become pending, so a bundle that loses one is left out."""
    measured = condition.measurements[metric]
    if len(measured.rows) == len(keys):
        return condition
    sections = []
    for section in measured.sections:
        kept = tuple(row for row in section.outcomes if row_key(row) in keys)
        rest = tuple(row.example for row in section.outcomes if row_key(row) not in keys)
        if kept:
            sections.append(replace(section, outcomes=kept, pending=section.pending + rest))
    subsets = {measured.benchmark: tuple(section.subset for section in sections)}
    run = replace(condition.run, sections=tuple(sections), subset_names=subsets)
    if not (cut := replace(condition, run=run)).has(metric):
        raise UsageError(
            f"The conditions scored no row of {metric} in common. Run them on the same data, "
            "with the same --vlm-limit and --vlm-seed."
        )
    return cut


def _cases(draws: Draws, metric: str) -> tuple[Flags, Floats, Labels]:
    """Whether each case is right in each draw, and its weight and cluster, in a fixed order."""
    right = []
    for measured in (draw.measurements[metric] for draw in draws):
        examples = [row.example for row in measured.outcomes]
        keys = [f"{each.subset}/{each.case_in(measured.measure)}" for each in examples]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        right.append(measured.right[order])
    return np.array(right), measured.weights[order], measured.clusters[order]


@cache
def _changes(old: Condition, new: Condition) -> dict[str, Change]:
    return changes_between(old.run, new.run)


def _published(condition: Condition, metric: str) -> tuple[float, str] | None:
    published = PUBLISHED.get((condition.run.preset, condition.run.mode.name))
    sections = condition.measurements[metric].sections
    if not published or metric not in published.scores or any(s.decided_early for s in sections):
        return None
    return published.scores[metric], published.note(sections)


def _differences(old: Condition, new: Condition, metric: str) -> list[str]:
    """What differs between two conditions, leaving out differences that others imply."""

    def method_differs(field: str) -> bool:
        sections = (each.measurements[metric].sections for each in (old, new))
        return len({frozenset(getattr(s.method, field) for s in own) for own in sections}) > 1

    a, b = old.run.mode, new.run.mode
    facts = sorted({fact for fact, _ in old.run.model_facts.items() ^ new.run.model_facts.items()})
    if old.run.model != new.run.model:
        facts = ["model", *(fact for fact in facts if fact in ("device", "dtype", "quantize"))]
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
    return facts + [what for what, differs in found.items() if differs]
