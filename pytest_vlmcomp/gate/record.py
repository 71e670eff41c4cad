"""What is remembered of a run, so that a later one can be judged row by row.

A record file loads as the same thing that `record_of` gives for a run.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.measure import Across
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.results.measurements import Floats, measurement_of
from pytest_vlmcomp.results.names import TOTAL, has_separate_total, id_order
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method, ModeRun, Section

CONTENT_CHARACTERS = 4
NOT_COUNTED = "-"
RIGHT_MARKS: Mapping[Across, str] = {"captions": "1t", "images": "1i", "both": "1"}


@dataclass(frozen=True, slots=True)
class Margins:
    """Each row's margins, to four digits of a unit that follows the scores' scale."""

    unit: float
    captions: tuple[float, ...]
    images: tuple[float, ...]
    """Empty where there is only one image, as `captions` is for one caption."""

    def across(self, across: Across) -> Floats:
        """In the scorer's own units. If that column is empty, the other one stands in."""
        own = {"captions": self.captions, "images": self.images}.get(across)
        chosen = [own] if own else [column for column in (self.captions, self.images) if column]
        return np.asarray(self.unit * np.min(chosen, axis=0), dtype=np.float64)


@dataclass(frozen=True)
class RecordedSubset:
    model: str
    model_facts: Mapping[str, str]
    method: Method
    rules: Rules
    limit: int | None
    seed: int
    accuracy: Mapping[str, float]
    digest: str
    """Of every row's id and whole content digest."""
    ids: tuple[str, ...]
    outcomes: str
    """A mark per id: 1 right, 0 wrong, t or i only the text or image score right, - not counted."""
    contents: tuple[str, ...]
    """The start of each row's content digest, so that part of a run can be checked too."""
    has_main: bool = True
    """False if the scorer could not serve the measure that a total pools."""
    margins: Margins | None = None
    spec: str = ""
    """What `--model` was given, unless that holds a path of one machine."""
    made: str = field(default="", compare=False)
    """When, and at which commit."""
    misreads_prose: bool = False
    """It was scored by a release that counted most replies in prose as wrong."""

    @cached_property
    def places(self) -> dict[str, int]:
        return {example_id: place for place, example_id in enumerate(self.ids)}

    def has_content_of(self, row: Outcome) -> bool:
        place = self.places.get(row.example.id)
        return place is not None and self.contents[place] == _short_content(row)

    def counts(self, example_id: str) -> bool:
        return self.outcomes[self.places[example_id]] != NOT_COUNTED


@dataclass(frozen=True, slots=True)
class RecordedBenchmark:
    subset_names: tuple[str, ...]
    subsets: Mapping[str, RecordedSubset]
    reference: str = ""
    """What `--vlm-benchmark` takes from the project's folder, if no eval file names it."""

    @property
    def total(self) -> float | None:
        """None unless every subset is recorded."""
        names = self.subset_names
        if not has_separate_total(names) or not set(names) <= set(self.subsets):
            return None
        if not all(subset.has_main for subset in self.subsets.values()):
            return None
        marks = "".join(subset.outcomes for subset in self.subsets.values())
        return 100 * marks.count("1") / max(1, len(marks) - marks.count(NOT_COUNTED))


Record = Mapping[str, RecordedBenchmark]


def subsets_in(record: Record) -> list[RecordedSubset]:
    return [subset for benchmark in record.values() for subset in benchmark.subsets.values()]


def accuracies_in(record: Record) -> dict[str, float]:
    accuracies: dict[str, float] = {}
    for name, benchmark in record.items():
        for subset in benchmark.subsets.values():
            accuracies.update(subset.accuracy)
        if (total := benchmark.total) is not None:
            accuracies[f"{name}/{TOTAL}"] = total
    return accuracies


def recorded_subset(record: Record, section: Section) -> RecordedSubset | None:
    benchmark = record.get(section.benchmark)
    return benchmark.subsets.get(section.subset) if benchmark else None


def record_of(run: ModeRun, made: str = "") -> Record:
    """The caller checks that every row was scored."""
    subsets: dict[str, dict[str, RecordedSubset]] = {}
    for section in run.sections:
        subsets.setdefault(section.benchmark, {})[section.subset] = _recorded(run, section, made)
    references = {name: run.references.get(name, "") for name in run.without_eval_file}
    return {
        name: RecordedBenchmark(run.subset_names.get(name, ()), own, references.get(name, ""))
        for name, own in subsets.items()
    }


def _short_content(outcome: Outcome) -> str:
    return outcome.content[:CONTENT_CHARACTERS].ljust(CONTENT_CHARACTERS, "0")


def data_digest(section: Section) -> str:
    return digest_of(sorted(f"{row.example.id} {row.content}" for row in section.outcomes))


def _recorded(run: ModeRun, section: Section, made: str) -> RecordedSubset:
    # By id, so that neither sharding nor sorting a table changes the file.
    rows = sorted(section.outcomes, key=lambda outcome: id_order(outcome.example.id))
    metrics = [measurement_of(section, measure) for measure in section.measures]
    exact = np.array([[row.margin(across) for row in rows] for across in ("captions", "images")])
    return RecordedSubset(
        model=run.model,
        model_facts=dict(sorted(run.model_facts.items())),
        method=section.method,
        rules=section.rules,
        limit=section.limit,
        seed=section.seed,
        accuracy={measured.name: measured.accuracy for measured in metrics},
        digest=data_digest(section),
        ids=tuple(row.example.id for row in rows),
        outcomes="".join(map(_mark, rows, *exact.tolist())),
        contents=tuple(map(_short_content, rows)),
        has_main=section.main.is_main,
        margins=_margins(exact) if rows else None,
        spec="" if re.search(r"(^|[@:])[/~]", run.spec) else run.spec,
        made=made,
        misreads_prose=run.misreads_prose,
    )


def _margins(exact: Floats) -> Margins:
    unit = float(np.abs(exact[np.isfinite(exact)]).max(initial=0)) / 1000 or 1.0
    captions, images = (
        tuple(float(f"{m:.4g}") for m in column.tolist()) if np.isfinite(column).any() else ()
        for column in exact / unit
    )
    return Margins(unit, captions, images)


def _mark(outcome: Outcome, *margins: float) -> str:
    """Takes the row's margins across captions and across images."""
    if not outcome.example.counted:
        return NOT_COUNTED
    text, image = (margin > 0 or (margin == 0 and outcome.ties_win) for margin in margins)
    if text:
        return "1" if image else "t"
    return "i" if image and len(outcome.example.images) > 1 else "0"
