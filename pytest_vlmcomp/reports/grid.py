"""The grid of conditions by metrics, shared by `vlmcomp table` and every report of a run."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_vlmcomp.reports.table import SAMPLE_MARK, Best, Table, explain_marks, percent
from pytest_vlmcomp.results.names import TOTAL


@dataclass(frozen=True, slots=True)
class GridRow:
    label: str
    scores: Mapping[str, tuple[float, str]]
    """By metric, the accuracy and the marks that follow it."""
    published: Mapping[str, float] = field(default_factory=dict)
    source: str = ""
    """The footnote for the published figures."""


def grid(
    title: str, rows: Sequence[GridRow], columns: Mapping[str, str], unequal: Container[str] = ()
) -> Table:
    """`columns` maps a metric to its heading. A metric in `unequal` gets no best figure."""
    header = ["condition"]
    lines = [[row.label] for row in rows]
    for metric, heading in columns.items():
        scores = [row.scores.get(metric) for row in rows]
        figures = {round(score[0], 1) for score in scores if score}
        best = max(figures) if len(figures) > 1 and metric not in unequal else None
        # A mark that every cell would have stands once, in the heading.
        shared = SAMPLE_MARK if all(SAMPLE_MARK in score[1] for score in scores if score) else ""
        header.append(heading + shared)
        for line, score in zip(lines, scores, strict=True):
            cell = percent(score[0]) + score[1].replace(shared, "") if score else ""
            line.append(Best(cell) if score and round(score[0], 1) == best else cell)
    body: list[tuple[str, ...]] = []
    sources: dict[str, int] = {}
    for row, line in zip(rows, lines, strict=True):
        body.append(tuple(line))
        if row.published:
            number = sources.setdefault(row.source, len(sources) + 1)
            # Not rounded again, since the paper has figures such as 0.01.
            cells = (str(row.published.get(metric, "")) for metric in columns)
            body.append((f"  published ({number})", *cells))
    benchmarks = {metric.partition("/")[0] for metric in columns}
    legend = list(_legend(columns))
    if len(benchmarks) == 1 and columns == short_headings(list(columns)):
        title, legend = f"{title} on {benchmarks.pop()}", []
    footnotes = (
        *legend,
        *explain_marks("".join(marks for row in rows for _, marks in row.scores.values())),
        *(f"({number}) {source}" for source, number in sources.items()),
    )
    return Table(tuple(header), tuple(body), footnotes, title, is_grid=True)


def short_headings(metrics: Sequence[str]) -> dict[str, str]:
    """Each metric's name, without its benchmark's where that leaves no doubt."""
    benchmarks, subsets = zip(*(metric.split("/", 1) for metric in metrics), strict=True)
    if len(set(benchmarks)) == 1:
        return dict(zip(metrics, subsets, strict=True))
    return {
        metric: subset if subset != TOTAL and subsets.count(subset) == 1 else metric
        for metric, subset in zip(metrics, subsets, strict=True)
    }


def _legend(columns: Mapping[str, str]) -> Iterator[str]:
    """Says which benchmark each shortened heading belongs to."""
    headings = defaultdict(list)
    for metric, heading in columns.items():
        if heading != metric:
            benchmark, subset = metric.split("/", 1)
            headings[benchmark].append(subset if heading == subset else f"{heading}={subset}")
    if headings:
        yield " ".join(f"{name}: {', '.join(own)}." for name, own in headings.items())
