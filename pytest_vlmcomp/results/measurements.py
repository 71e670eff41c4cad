"""A measure applied to a run's rows: the margins behind each metric, as arrays."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_vlmcomp.examples.measure import Measure
from pytest_vlmcomp.results.names import TOTAL, has_separate_total
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Section

Flags = NDArray[np.bool_]
Labels = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Measurement:
    """One metric's cases. A case is a row that counts, or a bundle of them.

    `outcomes` and the arrays have an entry for each case whose rows were all tried.
    """

    measure: Measure
    sections: tuple[Section, ...]
    is_total: bool
    is_macro: bool
    rows: Sequence[Outcome]
    """The rows of those cases, case after case."""
    starts: Labels
    """Where each case starts in `rows`."""
    outcomes: Sequence[Outcome]
    """Each case's worst row."""
    pending: int
    """How many other cases there are."""
    margins: Floats
    right: Flags
    groups: Labels
    """The groups whose accuracies are averaged. A mean over rows has one."""
    clusters: Labels
    """Cases that share an image, a copy of it or a bundle have the same label."""

    @property
    def benchmark(self) -> str:
        return self.sections[0].benchmark

    @property
    def name(self) -> str:
        return f"{self.benchmark}/{self.measure.name}"

    @property
    def decided_early(self) -> bool:
        return self.sections[0].decided_early

    @property
    def weights(self) -> Floats:
        return weights_of(self.groups)

    @property
    def accuracy(self) -> float:
        return self.percent(self.right)

    def percent(self, flags: Flags) -> float:
        """The metric's kind of mean, from counts, so that 7 of 10 is exactly 70."""
        if not len(flags):
            return 0.0
        shares = 100 * np.bincount(self.groups, flags) / np.bincount(self.groups)
        return float(np.sort(shares).mean())

    def worst(self, by_row: Iterable[float]) -> Floats:
        """From a value for each of `rows`, such as another run's margins, each case's lowest."""
        return np.minimum.reduceat(np.fromiter(by_row, np.float64), self.starts)

    def all_of(self, by_row: Iterable[bool]) -> Flags:
        return self.worst(by_row) > 0


def measurements_of(run: ModeRun) -> tuple[Measurement, ...]:
    """Each benchmark's subsets in the run's order, then its total if the run has all of it."""
    found: list[Measurement] = []
    for benchmark in dict.fromkeys(section.benchmark for section in run.sections):
        names = run.subset_names.get(benchmark, ())
        parts = [
            measurement_of(section, measure, is_total=measure.is_main and set(names) == {TOTAL})
            for section in run.sections
            if section.benchmark == benchmark
            for measure in section.measures
        ]
        mains = [part for part in parts if part.measure.is_main]
        found += parts
        if has_separate_total(names) and set(names) <= {m.sections[0].subset for m in mains}:
            found.append(pooled(mains))
    return tuple(found)


def pooled(parts: Sequence[Measurement]) -> Measurement:
    """The total of one benchmark's main measures: a mean over all their rows."""
    rows = [row for part in parts for row in part.rows]
    return Measurement(
        Measure(TOTAL),
        tuple(section for part in parts for section in part.sections),
        is_total=True,
        is_macro=False,
        rows=rows,
        starts=np.arange(len(rows)),
        outcomes=rows,
        pending=sum(part.pending for part in parts),
        margins=np.concatenate([part.margins for part in parts]),
        right=np.concatenate([part.right for part in parts]),
        groups=np.zeros(len(rows), dtype=np.int64),
        clusters=_clusters(rows),
    )


def weights_of(groups: Labels) -> Floats:
    """Each case's share of the mean of the groups' means."""
    sizes = np.bincount(groups)
    return np.asarray(1 / (len(sizes) * sizes[groups]), dtype=np.float64)


def measurement_of(section: Section, measure: Measure, is_total: bool = False) -> Measurement:
    unfinished = {example.case_in(measure) for example in section.pending} - {None}
    cases: dict[str, list[Outcome]] = {}
    for outcome in section.outcomes:
        if (case := outcome.example.case_in(measure)) is not None and case not in unfinished:
            cases.setdefault(case, []).append(outcome)
    rows = [row for case in cases.values() for row in case]
    sizes = np.fromiter(map(len, cases.values()), np.int64)
    starts = np.cumsum(sizes) - sizes
    margins = np.array([row.margin(measure.across) for row in rows], dtype=np.float64)
    worst = np.lexsort((margins, np.repeat(starts, sizes)))[starts]
    outcomes = [rows[place] for place in worst.tolist()]
    ties_win = np.array([row.ties_win for row in outcomes], dtype=bool)
    return Measurement(
        measure,
        (section,),
        is_total=is_total,
        is_macro=section.rules.macro,
        rows=rows,
        starts=starts,
        outcomes=outcomes,
        pending=len(unfinished),
        margins=margins[worst],
        right=(margins[worst] > 0) | (ties_win & (margins[worst] == 0)),
        groups=labels_of(row.example.group if section.rules.macro else None for row in outcomes),
        clusters=labels_of(_clusters(rows)[starts].tolist()),
    )


def labels_of(keys: Iterable[Hashable]) -> Labels:
    """Numbers the distinct keys from 0, in the order in which they first come."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _clusters(rows: Sequence[Outcome]) -> Labels:
    firsts = [row.image_keys[0] for row in rows]
    links = list(_links(r for r in rows if len(r.example.images) > 1 or r.example.bundles))
    if not links:
        return labels_of(firsts)
    from scipy.sparse import coo_array, csgraph

    nodes = labels_of([*firsts, *(end for link in links for end in link)])
    ends, size = nodes[len(firsts) :].reshape(-1, 2).T, nodes.max() + 1
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(size, size))
    _, components = csgraph.connected_components(graph, directed=False)
    return labels_of(components[nodes[: len(firsts)]].tolist())


def _links(rows: Iterable[Outcome]) -> Iterator[tuple[Hashable, Hashable]]:
    for row in rows:
        first, *others = row.image_keys
        for other in others:
            yield first, other
        for bundle in filter(None, row.example.bundles):
            yield first, (row.example.subset, bundle)
