"""How conditions stand against a reference, metric by metric, with their draws taken together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from pytest_vlmcomp.errors import UsageError, unknown_name
from pytest_vlmcomp.reports.conditions import Condition, paired
from pytest_vlmcomp.reports.table import SAMPLE_MARK, explain_marks
from pytest_vlmcomp.results.intervals import accuracy_interval, change_interval
from pytest_vlmcomp.results.run import Mode, ModeRun, Section
from pytest_vlmcomp.wording import counted, some

BEST = "best"


@dataclass(frozen=True, eq=False)
class Entrant:
    """A condition, or several that differ only in their draw."""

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
class Standing:
    """In percent and points."""

    entrant: Entrant
    accuracy: float
    interval: tuple[float, float]
    by_draw: tuple[float, ...]
    change: float
    change_interval: tuple[float, float]
    differs_in: tuple[str, ...]

    @property
    def finding(self) -> str:
        low, high = self.change_interval
        return "worse" if high < 0 else "better" if low > 0 else ""


@dataclass(frozen=True, slots=True)
class Standings:
    metric: str
    n: int
    clusters: int
    reference: Standing
    lines: tuple[Standing, ...]
    is_ranked: bool
    marks: str
    notes: tuple[str, ...]


def entrants_of(conditions: Sequence[Condition]) -> list[Entrant]:
    draws: dict[tuple[str, str], list[Condition]] = {}
    for each in conditions:
        run = each.view.run
        name = f"{run.model} {replace(run.mode, draw=None).name}"
        draws.setdefault((each.run_name, name), []).append(each)
    uses = Counter(name for _, name in draws)
    return [
        # An interrupted study has draws that were never started.
        Entrant(f"{run}: {name}" if uses[name] > 1 else name, (*filter(_has_rows, own),) or (*own,))
        for (run, name), own in draws.items()
    ]


def _has_rows(condition: Condition) -> bool:
    return any(measured.rows for measured in condition.measurements.values())


def choose_metrics(entrants: Sequence[Entrant], patterns: Sequence[str]) -> list[str]:
    """Without patterns, each benchmark's total, or all its metrics if a condition lacks that."""
    known = {
        name: measured
        for entrant in entrants
        for name, measured in entrant.draws[0].measurements.items()
        if entrant.has(name)
    }
    having = {name: {each for each in entrants if each.has(name)} for name in known}
    chosen: list[str] = []
    for pattern in patterns:
        if not (found := [name for name in known if fnmatchcase(name, pattern)]):
            raise unknown_name("metric", pattern, known)
        chosen += found
    for benchmark in () if patterns else dict.fromkeys(m.benchmark for m in known.values()):
        own = [name for name in known if known[name].benchmark == benchmark]
        everyone = set().union(*(having[name] for name in own))
        chosen += [name for name in own if known[name].is_total and having[name] == everyone] or own
    if not any(len(having[name]) >= min(2, len(entrants)) for name in chosen):
        raise UsageError("No two of these conditions scored the same rows: they share no metric.")
    return list(dict.fromkeys(chosen))


def find_entrant(entrants: Sequence[Entrant], text: str) -> Entrant:
    """By its label, or by any of its run, model and mode that only it has."""
    words = {word.rstrip(":") for word in text.split()}
    found = [each for each in entrants if each.label == text] or [
        each
        for each in entrants
        if words <= {each.draws[0].run_name, each.run.model, each.mode.name}
    ]
    if len(found) != 1:
        labels = some([repr(each.label) for each in found or entrants], 20)
        fits = "fits several conditions" if found else "names no condition"
        raise UsageError(f"--against {text!r} {fits}. Give {BEST}, or one of: {labels}.")
    return found[0]


def standings_of(entrants: Sequence[Entrant], metric: str, against: str | None) -> Standings:
    """`against` is `best`, what names a condition, or None for the first that has the metric."""
    having = [each for each in entrants if each.has(metric)]
    named = having[0] if against in (None, BEST) else find_entrant(entrants, str(against))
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
        each: Standing(
            each,
            accuracy[each],
            accuracy_interval(right[each], *spread),
            tuple(by_draw[each].tolist()),
            accuracy[each] - accuracy[named],
            (0.0, 0.0)
            if each is named
            else change_interval(right[named], right[each], *spread, comparisons),
            tuple(_differences(named, each, metric)),
        )
        for each in having
    }
    n, metrics = len(common.weights), [each.view.metrics[metric] for each in conditions]
    notes = list(_method_notes(having, comparisons, against == BEST, most))
    if (largest := max(each.expected for each in metrics)) > n:
        notes.append(
            f"WARNING: {metric} is cut to the {counted(n, 'row')} that every condition scored "
            f"with the same content. One has {largest:,}."
        )
    if lacking := [each.label for each in entrants if each not in having]:
        notes.append(f"Left out, with no scored row of {metric}: {some(lacking)}.")
    used = SAMPLE_MARK * (largest > n or any(each.is_sample for each in metrics))
    clusters = len(np.unique(common.clusters))
    notes += explain_marks(used)
    return Standings(
        metric, n, clusters, lines[named], (*lines.values(),), against == BEST, used, (*notes,)
    )


def _method_notes(
    entrants: Sequence[Entrant], comparisons: int, is_ranked: bool, draws: int
) -> Iterator[str]:
    yield "Brackets are 95% intervals, with an image's rows as one cluster."
    if len(entrants) > 1:
        corrected = f", and corrected for {comparisons} comparisons a metric" * (comparisons > 1)
        why = ": every pair, since any could have come first" * (is_ranked and comparisons > 1)
        yield f"Changes are in points, paired by row{corrected}{why}."
    if draws > 1:
        yield f"With {draws} draws, a figure is their mean, and its interval covers draws and rows."
    if any(len(each.draws) > draws for each in entrants):
        yield f"Only the first {draws} draws are used, since one condition has no more."
    if any(each.mode.shots and len(each.draws) == 1 for each in entrants):
        yield "One draw's interval leaves out the choice of demonstrations: see --vlm-draws."


def _differences(old: Entrant, new: Entrant, metric: str) -> Iterator[str]:
    """What sets two apart, without what follows from that."""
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
