"""What is remembered of a run, so that a later one can be judged row by row."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_vlmcomp.examples.example import Rules
from pytest_vlmcomp.examples.measure import Across
from pytest_vlmcomp.files.storage import digest_of
from pytest_vlmcomp.results.measurements import measurements_of
from pytest_vlmcomp.results.names import TOTAL, has_separate_total, id_order
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import Method, ModeRun, Section

CONTENT_CHARACTERS = 4
NOT_COUNTED = "-"
RIGHT_MARKS: Mapping[Across, str] = {"captions": "1t", "images": "1i", "both": "1"}
MARKS = "10ti" + NOT_COUNTED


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


def record_of(run: ModeRun) -> Record:
    """The subsets of a run in which every row was scored."""
    accuracies = {measured.name: measured.accuracy for measured in measurements_of(run)}
    subsets: dict[str, dict[str, RecordedSubset]] = {}
    for section in filter(is_complete, run.sections):
        recorded = _recorded(run, section, accuracies)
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
        record[name] = RecordedBenchmark(benchmark.subset_names, {**kept, **benchmark.subsets})
    return record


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


def _recorded(run: ModeRun, section: Section, accuracies: Mapping[str, float]) -> RecordedSubset:
    # In id order, so that neither sharding nor sorting a table changes the file.
    rows = sorted(section.outcomes, key=lambda outcome: id_order(outcome.example.id))
    metrics = [f"{section.benchmark}/{measure.name}" for measure in section.measures]
    groups = Counter(row.example.group or "" for row in rows if row.example.counted)
    return RecordedSubset(
        model=run.model,
        model_facts=dict(sorted(run.model_facts.items())),
        method=section.method,
        rules=section.rules,
        limit=section.limit,
        seed=section.seed,
        accuracy={name: accuracies[name] for name in metrics},
        group_sizes=dict(sorted(groups.items())) if section.rules.macro else {},
        digest=data_digest(section),
        ids=tuple(row.example.id for row in rows),
        outcomes="".join(map(_mark, rows)),
        contents=tuple(map(short_content, rows)),
        has_main=section.main.is_main,
    )


def _mark(outcome: Outcome) -> str:
    if not outcome.example.counted:
        return NOT_COUNTED
    if outcome.text_correct:
        return "1" if outcome.image_correct else "t"
    return "i" if len(outcome.example.images) > 1 and outcome.image_correct else "0"
