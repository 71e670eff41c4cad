"""A table of figures, before it is laid out as text, Markdown, LaTeX or HTML."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from pytest_vlmcomp.results.metrics import Metric

Rows = Sequence[Sequence[str]]

SAMPLE_MARK = "*"
PARTIAL_MARK = "!"
_MEANINGS = {
    SAMPLE_MARK: "sample: not the whole official set, so not comparable with published figures",
    PARTIAL_MARK: "partial: some rows were not tried, or could not be scored and count as wrong",
}


class Best(str):
    """A cell that holds the best figure of its column."""


@dataclass(frozen=True, slots=True)
class Table:
    header: Sequence[str]
    rows: Rows
    footnotes: Sequence[str] = ()
    title: str = ""
    word_columns: Container[str] = ("model", "mode", "verdict", "finding")
    """Headers of the columns, besides the first, that hold words and align left."""
    is_grid: bool = False
    """True if the columns are independent, so that a wide table can continue underneath."""


@dataclass(frozen=True, slots=True)
class GridRow:
    label: str
    scores: Mapping[str, tuple[float, str]]
    """By metric, the accuracy and the marks that follow it."""
    published: Mapping[str, tuple[float, str]]
    """By metric, the published accuracy and a note on its source."""


def tabulated(columns: Iterable[str], rows: Sequence[Mapping[str, str]]) -> tuple[list[str], Rows]:
    """A header and cells from rows that are keyed by column. Empty columns are left out."""
    header = [column for column in columns if any(row.get(column) for row in rows)]
    return header, [[row.get(column, "") for column in header] for row in rows]


def percent(value: float | None, suffix: str = "") -> str:
    return "" if value is None else f"{value:.1f}{suffix}"


def is_best(accuracy: float, among: Iterable[float]) -> bool:
    """True for the highest accuracy as printed, unless all are the same."""
    figures = {round(each, 1) for each in among}
    return len(figures) > 1 and round(accuracy, 1) == max(figures)


def marks(*metrics: Metric) -> str:
    """The marks that follow a figure made from these metrics."""
    is_sample = any(metric.is_sample for metric in metrics)
    is_partial = any(not (metric.is_whole or metric.decided_early) for metric in metrics)
    return (SAMPLE_MARK if is_sample else "") + (PARTIAL_MARK if is_partial else "")


def explain_marks(used: str) -> list[str]:
    return [f"{mark} {meaning}." for mark, meaning in _MEANINGS.items() if mark in used]


def grid(
    title: str, columns: Mapping[str, str], rows: Sequence[GridRow], unequal: Container[str] = ()
) -> Table:
    """Conditions by metrics, given each metric's heading. Those in `unequal` get no best figure."""
    header = ["condition"]
    cells: dict[tuple[int, str], str] = {}
    for metric, heading in columns.items():
        scores = {n: row.scores[metric] for n, row in enumerate(rows) if metric in row.scores}
        rivals = [accuracy for accuracy, _ in scores.values() if metric not in unequal]
        # A mark that every cell would have stands once, in the heading.
        shared = SAMPLE_MARK if all(SAMPLE_MARK in own for _, own in scores.values()) else ""
        header.append(heading + shared)
        for number, (accuracy, own) in scores.items():
            cell = percent(accuracy, own.replace(shared, ""))
            cells[number, metric] = Best(cell) if is_best(accuracy, rivals) else cell
    body = []
    sources: dict[str, int] = {}
    for number, row in enumerate(rows):
        body.append([row.label, *(cells.get((number, metric), "") for metric in columns)])
        if row.published:
            source = " ".join(dict.fromkeys(note for _, note in row.published.values()))
            label = f"  published ({sources.setdefault(source, len(sources) + 1)})"
            # Not rounded again, since the paper has figures such as 0.01.
            figures = {metric: str(figure) for metric, (figure, _) in row.published.items()}
            body.append([label, *(figures.get(metric, "") for metric in columns)])
    footnotes = explain_marks("".join(own for row in rows for _, own in row.scores.values()))
    footnotes += [f"({number}) {source}" for source, number in sources.items()]
    return Table(header, body, footnotes, title, word_columns=(), is_grid=True)


def headings(title: str, metrics: Sequence[str]) -> tuple[str, dict[str, str]]:
    """A grid's title and columns. If the metrics share a benchmark, only the title names it."""
    benchmark, *others = {metric.partition("/")[0] for metric in metrics}
    if others:
        return title, {metric: metric for metric in metrics}
    return f"{title} on {benchmark}", {metric: metric.partition("/")[2] for metric in metrics}
