"""Models and modes as rows, in the paper's layout, with published figures where they apply."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from pytest_vlmcomp.reports.published import PAPER_COLUMNS, Published, published_for
from pytest_vlmcomp.reports.table import (
    Table,
    explain_marks,
    marks,
    percent,
    score_cell,
    without_empty_columns,
)
from pytest_vlmcomp.reports.view import ModeView
from pytest_vlmcomp.results.metrics import Metric

_COLUMNS_PER_TABLE = 7


def side_by_side(views: Sequence[ModeView], only_published: bool = False) -> list[Table]:
    """A single model and mode gets a table only beside published figures or for the paper's Avg."""
    if len(views) > 1 and not only_published:
        return [table for table in (_paper_table(views), *_other_tables(views)) if table.rows]
    return [_paper_table(views)] if any(_published_for(v) or _has_avg(v) for v in views) else []


def _has_avg(view: ModeView) -> bool:
    as_in_paper = all(section.method.protocol == "paper" for section in view.run.sections)
    return as_in_paper and len(_paper_metrics(view)) == len(PAPER_COLUMNS)


def _paper_metrics(view: ModeView) -> dict[str, Metric]:
    return {
        name: metric
        for name in PAPER_COLUMNS.values()
        if (metric := view.metrics.get(name)) and metric.n
    }


def _on_full_set(view: ModeView) -> list[str]:
    return [name for name, metric in _paper_metrics(view).items() if not marks([metric])]


def _published_for(view: ModeView) -> Published | None:
    return published_for(view.run.preset, view.run.mode) if _on_full_set(view) else None


def _paper_table(views: Sequence[ModeView]) -> Table:
    rows: list[tuple[str, ...]] = []
    references: dict[str, int] = {}
    for view in filter(_paper_metrics, views):
        rows.append(_measured_row(view))
        if published := _published_for(view):
            number = references.setdefault(_reference(view, published), len(references) + 1)
            rows.append((f"  published [{number}]", *_published_cells(view, published)))
    header, kept = without_empty_columns(("model", *PAPER_COLUMNS, "Avg"), rows)
    used = marks(metric for view in views for metric in _paper_metrics(view).values())
    footnotes = (
        *_legend(header),
        *_uneven_chance(views),
        *explain_marks(used),
        *(f"[{number}] {reference}" for reference, number in references.items()),
    )
    return Table(header, kept, footnotes, title="In the paper's layout")


def _measured_row(view: ModeView) -> tuple[str, ...]:
    metrics = _paper_metrics(view)
    average = ""
    if len(metrics) == len(PAPER_COLUMNS):
        mean = fmean(metric.accuracy for metric in metrics.values())
        average = percent(mean) + marks(metrics.values())
    return view.label, *(score_cell(metrics.get(name)) for name in PAPER_COLUMNS.values()), average


def _published_cells(view: ModeView, published: Published) -> list[str]:
    """Not rounded again: the paper has cells such as 0.01."""
    full = _on_full_set(view)
    cells = [str(score) if name in full else "" for name, score in published.scores.items()]
    return [*cells, percent(published.average) if all(cells) else ""]


def _reference(view: ModeView, published: Published) -> str:
    benchmarks = {name.partition("/")[0] for name in _on_full_set(view)}
    return published.note(each for each in view.run.sections if each.benchmark in benchmarks)


def _legend(header: Sequence[str]) -> list[str]:
    columns = defaultdict(list)
    for short, name in PAPER_COLUMNS.items():
        if short in header:
            benchmark, _, subset = name.partition("/")
            columns[benchmark].append(f"{short}={subset}")
    parts = [f"{benchmark}: {', '.join(names)}." for benchmark, names in columns.items()]
    return [" ".join(parts) + " Avg: the mean of the 14 cells." * ("Avg" in header)]


def _uneven_chance(views: Sequence[ModeView]) -> list[str]:
    """Under the paper's protocol, one column can hold tasks of different difficulty."""
    uneven = [
        short
        for short, name in PAPER_COLUMNS.items()
        if _spread([each[name].chance for each in map(_paper_metrics, views) if name in each]) > 1
    ]
    if not uneven:
        return []
    return [f"Chance differs between rows in {', '.join(uneven)}: see -v or the report."]


def _spread(values: Sequence[float]) -> float:
    return max(values, default=0.0) - min(values, default=0.0)


def _other_tables(views: Sequence[ModeView]) -> Iterator[Table]:
    """The benchmarks that the paper does not have."""
    in_paper = {name.partition("/")[0] for name in PAPER_COLUMNS.values()}
    by_benchmark = defaultdict(list)
    for name in dict.fromkeys(name for view in views for name in view.metrics):
        if (benchmark := name.partition("/")[0]) not in in_paper:
            by_benchmark[benchmark].append(name)
    for benchmark, all_names in by_benchmark.items():
        for start in range(0, len(all_names), _COLUMNS_PER_TABLE):
            names = all_names[start : start + _COLUMNS_PER_TABLE]
            rows = [
                (view.label, *(score_cell(view.metrics.get(name)) for name in names))
                for view in views
            ]
            yield Table(
                ("model", *(name.partition("/")[2] for name in names)),
                tuple(row for row in rows if any(row[1:])),
                explain_marks("".join(cell for row in rows for cell in row[1:])),
                title=f"Side by side: {benchmark}",
            )
