"""What is remembered of a run, so that a later one can be judged row by row."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.measure import Across
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.results.measurements import Floats, Measurement, measurements_of
from pytest_vlmcomp.results.names import TOTAL, has_separate_total, id_order
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method, ModeRun, Run, Section

CONTENT_CHARACTERS = 4
NOT_COUNTED = "-"
RIGHT_MARKS: Mapping[Across, str] = {"captions": "1t", "images": "1i", "both": "1"}
MARKS = "10ti" + NOT_COUNTED


@dataclass(frozen=True, slots=True)
class Margins:
    """Each row's margins, to four digits of a unit that follows the scores' scale."""

    unit: float
    captions: tuple[float, ...]
    images: tuple[float, ...]
    """Empty where there is only one image, as `captions` is for one caption."""

    def across(self, across: Across) -> Floats:
        """In the scorer's own units."""
        columns = {"captions": [self.captions], "images": [self.images]}.get(across, [])
        chosen = list(filter(None, columns)) or list(filter(None, [self.captions, self.images]))
        return np.asarray(self.unit * np.min(chosen, axis=0), dtype=np.float64)


@dataclass(frozen=True, slots=True)
class RecordedSubset:
    model: str
    model_facts: Mapping[str, str]
    method: Method
    rules: Rules
    limit: int | None
    seed: int
    accuracy: Mapping[str, float]
    group_sizes: Mapping[str, int]
    """Rows that count, by group. Empty unless the metric is a macro mean."""
    digest: str
    """Of every row's id and whole content digest."""
    ids: tuple[str, ...]
    outcomes: str
    """A mark per id: 1 right, 0 wrong, t or i only the text or image score right, - not counted."""
    contents: tuple[str, ...]
    """The start of each row's content digest, so that part of a run can be checked too."""
    has_main: bool = True
    """False if the scorer could not serve the measure that a total pools."""
    cases: Mapping[str, int] = field(default_factory=dict)
    """Of each metric that counts bundles, or only some rows."""
    margins: Margins | None = None
    scores: str = ""
    """Digest of every score, whatever their scale. Format 1 has neither this nor margins."""
    made: str = field(default="", compare=False)
    """When, and at which commit."""

    @property
    def counted(self) -> int:
        return len(self.outcomes) - self.outcomes.count(NOT_COUNTED)


@dataclass(frozen=True, slots=True)
class RecordedBenchmark:
    subset_names: tuple[str, ...]
    subsets: Mapping[str, RecordedSubset]

    @property
    def total(self) -> float | None:
        """None unless every subset is recorded."""
        names = self.subset_names
        if not has_separate_total(names) or not set(names) <= set(self.subsets):
            return None
        if not all(subset.has_main for subset in self.subsets.values()):
            return None
        right = sum(subset.outcomes.count("1") for subset in self.subsets.values())
        return 100 * right / max(1, sum(subset.counted for subset in self.subsets.values()))


Record = Mapping[str, RecordedBenchmark]


def accuracies_in(record: Record) -> dict[str, float]:
    accuracies: dict[str, float] = {}
    for name, benchmark in record.items():
        for subset in benchmark.subsets.values():
            accuracies.update(subset.accuracy)
        if (total := benchmark.total) is not None:
            accuracies[f"{name}/{TOTAL}"] = total
    return accuracies


def record_of(run: ModeRun, whole: Run | None = None) -> Record:
    """The subsets in which every row was scored. The whole run says when they were made."""
    when = (
        ((whole.started or "")[:10], whole.commit and f"commit {whole.commit[:7]}") if whole else ()
    )
    made = ", ".join(filter(None, when))
    measurements = {measured.name: measured for measured in measurements_of(run)}
    subsets: dict[str, dict[str, RecordedSubset]] = {}
    for section in filter(is_complete, run.sections):
        recorded = replace(_recorded(run, section, measurements), made=made)
        subsets.setdefault(section.benchmark, {})[section.subset] = recorded
    return {
        name: RecordedBenchmark(run.subset_names.get(name, ()), recorded)
        for name, recorded in subsets.items()
    }


def updated(old: Record, new: Record) -> Record:
    """Keep what the new run did not cover, except subsets that their benchmark no longer has."""
    record = dict(old)
    for name, benchmark in new.items():
        before = old[name].subsets if name in old else {}
        kept = {key: subset for key, subset in before.items() if key in benchmark.subset_names}
        # An equal subset stays as it was, date and all, so that the file does not change.
        changed = {key: s for key, s in benchmark.subsets.items() if s != kept.get(key)}
        record[name] = RecordedBenchmark(benchmark.subset_names, kept | changed)
    return record


def without_margins(record: Record) -> Record:
    return {
        name: replace(each, subsets={k: replace(s, margins=None) for k, s in each.subsets.items()})
        for name, each in record.items()
    }


def recorded_subset(record: Record, section: Section) -> RecordedSubset | None:
    benchmark = record.get(section.benchmark)
    return benchmark.subsets.get(section.subset) if benchmark else None


def is_complete(section: Section) -> bool:
    return not section.pending and all(outcome.is_scored for outcome in section.outcomes)


def is_cut_short(section: Section, recorded: RecordedSubset) -> bool:
    """The run's limit is smaller than the record's, and explains why it has fewer rows."""
    return (
        section.limit is not None
        and (recorded.limit is None or section.limit < recorded.limit)
        and max(len(section.outcomes) + len(section.pending), section.limit) < len(recorded.ids)
    )


def short_content(outcome: Outcome) -> str:
    return outcome.content[:CONTENT_CHARACTERS].ljust(CONTENT_CHARACTERS, "0")


def data_digest(section: Section) -> str:
    return digest_of(sorted(f"{row.example.id} {row.content}" for row in section.outcomes))


def scores_digest(section: Section) -> str:
    scores = np.array([s for row in _by_id(section) for image in row.scores or () for s in image])
    scaled = scores / (np.abs(scores).max(initial=0) or 1) + 0.0  # Adding 0 turns -0 into 0.
    return hashlib.sha256(scaled.astype("<f4").tobytes()).hexdigest()[:32]


def _by_id(section: Section) -> list[Outcome]:
    """So that neither sharding nor sorting a table changes the file."""
    return sorted(section.outcomes, key=lambda outcome: id_order(outcome.example.id))


def _recorded(run: ModeRun, section: Section, found: Mapping[str, Measurement]) -> RecordedSubset:
    rows = _by_id(section)
    metrics = [found[f"{section.benchmark}/{measure.name}"] for measure in section.measures]
    groups = Counter(row.example.group or "" for row in rows if row.example.counted)
    return RecordedSubset(
        model=run.model,
        model_facts=dict(sorted(run.model_facts.items())),
        method=section.method,
        rules=section.rules,
        limit=section.limit,
        seed=section.seed,
        accuracy={measured.name: measured.accuracy for measured in metrics},
        group_sizes=dict(sorted(groups.items())) if section.rules.macro else {},
        digest=data_digest(section),
        ids=tuple(row.example.id for row in rows),
        outcomes="".join(map(_mark, rows)),
        contents=tuple(map(short_content, rows)),
        has_main=section.main.is_main,
        cases={m.name: len(m.right) for m in metrics if len(m.right) != groups.total()},
        margins=_margins(rows),
        scores=scores_digest(section),
    )


def _margins(rows: Sequence[Outcome]) -> Margins:
    exact = np.array([[row.margin(across) for row in rows] for across in ("captions", "images")])
    unit = float(np.abs(exact[np.isfinite(exact)]).max(initial=0)) / 1000 or 1.0
    captions, images = (
        tuple(float(f"{m:.4g}") for m in column.tolist()) if np.isfinite(column).any() else ()
        for column in exact / unit
    )
    return Margins(unit, captions, images)


def _mark(outcome: Outcome) -> str:
    if not outcome.example.counted:
        return NOT_COUNTED
    if outcome.text_correct:
        return "1" if outcome.image_correct else "t"
    return "i" if len(outcome.example.images) > 1 and outcome.image_correct else "0"
