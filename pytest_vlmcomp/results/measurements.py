"""The rows behind each metric, as arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.results.names import TOTAL, Part, has_separate_total, subset_metrics
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Section

Flags = NDArray[np.bool_]
Labels = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Tally:
    """One metric's rows that count and were tried. The arrays follow `outcomes`."""

    name: str
    sections: tuple[Section, ...]
    part: Part
    is_total: bool
    is_macro: bool
    outcomes: Sequence[Outcome]
    pending: Sequence[Example]
    right: Flags
    groups: Labels
    """The groups whose accuracies are averaged. A mean over rows has one."""
    clusters: Labels
    """Rows that share an image have the same label."""

    @property
    def benchmark(self) -> str:
        return self.sections[0].benchmark

    @property
    def weights(self) -> Floats:
        return weights_of(self.groups)

    def percent(self, flags: Flags) -> float:
        """The metric's kind of mean, from counts, so that 7 of 10 is exactly 70."""
        if not len(flags):
            return 0.0
        shares = 100 * np.bincount(self.groups, flags) / np.bincount(self.groups)
        return float(np.sort(shares).mean())


def tallies_of(run: ModeRun) -> tuple[Tally, ...]:
    """Each benchmark's subsets in the run's order, then its total."""
    tallies: list[Tally] = []
    for benchmark in dict.fromkeys(section.benchmark for section in run.sections):
        sections = tuple(section for section in run.sections if section.benchmark == benchmark)
        names = run.subset_names.get(benchmark, ())
        parts = [tally for section in sections for tally in _of_section(section, names)]
        tallies += parts
        if has_separate_total(names) and set(names) <= {section.subset for section in sections}:
            tallies.append(_total(sections, [tally for tally in parts if tally.part == "group"]))
    return tuple(tallies)


def examples_of(section: Section) -> Iterator[Example]:
    """Every row in use: tried or not, counted or not."""
    for outcome in section.outcomes:
        yield outcome.example
    yield from section.pending


def is_paired(section: Section) -> bool:
    first = next(examples_of(section), None)
    return first is not None and len(first.images) > 1


def right_in(part: Part, outcomes: Iterable[Outcome]) -> Flags:
    if part == "text":
        return np.array([outcome.text_correct for outcome in outcomes], dtype=bool)
    if part == "image":
        return np.array([outcome.image_correct for outcome in outcomes], dtype=bool)
    return np.array([outcome.correct for outcome in outcomes], dtype=bool)


def weights_of(groups: Labels) -> Floats:
    """Each row's share of the mean of the groups' means."""
    sizes = np.bincount(groups)
    return np.asarray(1 / (len(sizes) * sizes[groups]), dtype=np.float64)


def _of_section(section: Section, subset_names: Sequence[str]) -> Iterator[Tally]:
    outcomes = [outcome for outcome in section.outcomes if outcome.example.counted]
    pending = [example for example in section.pending if example.counted]
    macro, paired = section.rules.macro, is_paired(section)
    groups = _labels(outcome.example.group if macro else None for outcome in outcomes)
    clusters = _clusters(outcomes)
    metrics = subset_metrics(section.benchmark, section.subset, section.rules, paired)
    for name, part in metrics.items():
        yield Tally(
            name=name,
            sections=(section,),
            part=part,
            is_total=part == "group" and set(subset_names) == {TOTAL},
            is_macro=macro,
            outcomes=outcomes,
            pending=pending,
            # With one image the text score is the whole score, at half the work.
            right=right_in(part if paired else "text", outcomes),
            groups=groups,
            clusters=clusters,
        )


def _total(sections: tuple[Section, ...], parts: Sequence[Tally]) -> Tally:
    outcomes = [outcome for part in parts for outcome in part.outcomes]
    return Tally(
        name=f"{sections[0].benchmark}/{TOTAL}",
        sections=sections,
        part="group",
        is_total=True,
        is_macro=False,
        outcomes=outcomes,
        pending=[example for part in parts for example in part.pending],
        right=np.concatenate([part.right for part in parts]),
        groups=np.zeros(len(outcomes), dtype=np.int64),
        clusters=_clusters(outcomes),
    )


def _labels(keys: Iterable[str | None]) -> Labels:
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _clusters(outcomes: Sequence[Outcome]) -> Labels:
    """A row with several images joins their clusters."""
    joined: dict[str, str] = {}

    def root(name: str) -> str:
        while name in joined:
            parent = joined[name]
            joined[name] = joined.get(parent, parent)
            name = joined[name]
        return name

    for outcome in outcomes:
        images = outcome.example.images
        for other in images[1:]:
            first, second = root(images[0].name), root(other.name)
            if first != second:
                joined[second] = first
    return _labels(root(outcome.example.images[0].name) for outcome in outcomes)
