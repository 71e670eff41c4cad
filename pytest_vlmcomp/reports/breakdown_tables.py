"""Accuracy by relation, attribute pair or tag, with models and modes side by side."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_vlmcomp.reports.conditions import Condition
from pytest_vlmcomp.reports.table import PARTIAL_MARK, SAMPLE_MARK, Table, explain_marks, percent
from pytest_vlmcomp.results.metrics import breakdown
from pytest_vlmcomp.results.run import Section

_Column = tuple[str, Section, Mapping[str, tuple[float, int]]]


def breakdown_tables(conditions: Sequence[Condition]) -> Iterator[Table]:
    columns: dict[str, list[_Column]] = defaultdict(list)
    for condition in conditions:
        for section in condition.view.run.sections:
            if parts := breakdown(section):
                columns[f"{section.benchmark}/{section.main.name}"].append(
                    (condition.label, section, parts)
                )
    return (_table(name, subset_columns) for name, subset_columns in columns.items())


def _table(name: str, columns: Sequence[_Column]) -> Table:
    sizes: dict[str, int] = defaultdict(int)
    for _, _, parts in columns:
        for part, (_, n) in parts.items():
            sizes[part] = max(sizes[part], n)
    marks = [_marks(section) for _, section, _ in columns]
    rows = tuple(
        (
            part,
            *(
                f"{percent(parts[part][0])}{mark} (n={parts[part][1]:,})" if part in parts else ""
                for (_, _, parts), mark in zip(columns, marks, strict=True)
            ),
        )
        for part in sorted(sizes, key=lambda part: (-sizes[part], part))
    )
    examples = [outcome.example for outcome in columns[0][1].outcomes]
    by = "group" if any(example.group for example in examples) else "tag"
    return Table(
        (by, *(label for label, _, _ in columns)),
        rows,
        explain_marks("".join(marks)),
        title=f"{name} by {by}",
    )


def _marks(section: Section) -> str:
    is_whole = not section.pending and all(outcome.is_scored for outcome in section.outcomes)
    return (SAMPLE_MARK if section.is_sample else "") + ("" if is_whole else PARTIAL_MARK)
