"""A run's models and modes in grids: the paper's layout, and one for the other benchmarks."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from pytest_vlmcomp.reports.grid import GridRow, grid, short_headings
from pytest_vlmcomp.reports.published import PAPER_COLUMNS, published_for
from pytest_vlmcomp.reports.table import Table, marks
from pytest_vlmcomp.reports.view import ModeView

_AVERAGE = "Avg"
_PAPER_HEADINGS = {metric: heading for heading, metric in PAPER_COLUMNS.items()}
_PAPER_BENCHMARKS = {metric.partition("/")[0] for metric in _PAPER_HEADINGS}


def side_by_side(views: Sequence[ModeView], only_published: bool = False) -> list[Table]:
    """A single model and mode gets a table only beside published figures or for the paper's Avg."""
    rows = [row for view in views if (row := _paper_row(view)).scores]
    if len(views) == 1 or only_published:
        protocols = {section.method.protocol for view in views for section in view.run.sections}
        has_average = "paper" in protocols and any(_AVERAGE in row.scores for row in rows)
        is_wanted = has_average or any(row.published for row in rows)
        return [_paper_table(views, rows)] if is_wanted else []
    tables = [_paper_table(views, rows)] if rows else []
    scored = dict.fromkeys(name for view in views for name in _scores(view, list(view.metrics)))
    if others := [name for name in scored if name.partition("/")[0] not in _PAPER_BENCHMARKS]:
        rows = [GridRow(view.label, scores) for view in views if (scores := _scores(view, others))]
        tables.append(grid("Side by side", rows, short_headings(others), _unequal(views)))
    return tables


def _scores(view: ModeView, names: Sequence[str]) -> dict[str, tuple[float, str]]:
    metrics = [view.metrics[name] for name in names if name in view.metrics]
    return {metric.name: (metric.accuracy, marks([metric])) for metric in metrics if metric.n}


def _paper_row(view: ModeView) -> GridRow:
    """A published figure stands only under a score on the whole official set."""
    scores = _scores(view, list(_PAPER_HEADINGS))
    if len(scores) == len(_PAPER_HEADINGS):
        metrics = [view.metrics[name] for name in scores]
        scores[_AVERAGE] = fmean(metric.accuracy for metric in metrics), marks(metrics)
    if not (published := published_for(view.run.preset, view.run.mode)):
        return GridRow(view.label, scores)
    figures = {**published.scores, _AVERAGE: published.average}
    whole = [name for name, (_, marked) in scores.items() if not marked]
    shown = {name: figure for name in whole if (figure := figures[name]) is not None}
    benchmarks = {name.partition("/")[0] for name in whole}
    sections = [section for section in view.run.sections if section.benchmark in benchmarks]
    return GridRow(view.label, scores, shown, published.note(sections))


def _paper_table(views: Sequence[ModeView], rows: Sequence[GridRow]) -> Table:
    headings = _PAPER_HEADINGS | {_AVERAGE: _AVERAGE}
    columns = {name: headings[name] for name in headings if any(name in r.scores for r in rows)}
    unequal = _unequal(views)
    if unequal & _PAPER_HEADINGS.keys():
        unequal.add(_AVERAGE)
    notes = ["Avg: the mean of the 14 cells."] if _AVERAGE in columns else []
    # Under the paper's protocol, one column can hold tasks of different difficulty.
    if uneven := [columns[name] for name in columns if _chance_differs(views, name)]:
        notes.append(f"Chance differs between rows in {', '.join(uneven)}: see -v or the report.")
    table = grid("In the paper's layout", rows, columns, unequal)
    return replace(table, footnotes=(*notes, *table.footnotes))


def _chance_differs(views: Sequence[ModeView], name: str) -> bool:
    chances = [view.metrics[name].chance for view in views if _scores(view, [name])]
    return bool(chances) and max(chances) - min(chances) > 1


def _unequal(views: Sequence[ModeView]) -> set[str]:
    """The metrics of each benchmark of which the conditions scored different rows."""
    scored: dict[str, set[frozenset[str]]] = {}
    for view in views:
        for benchmark in {section.benchmark for section in view.run.sections}:
            sections = [each for each in view.run.sections if each.benchmark == benchmark]
            rows = frozenset(row.content for s in sections for row in s.outcomes if row.is_scored)
            scored.setdefault(benchmark, set()).add(rows)
    names = {name for view in views for name in view.metrics}
    return {name for name in names if len(scored[name.partition("/")[0]]) > 1}
