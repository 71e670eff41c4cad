"""A run's models and modes in grids: the paper's layout, and one for the other benchmarks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from pytest_vlmcomp.reports.published import PAPER_COLUMNS, PUBLISHED
from pytest_vlmcomp.reports.table import GridRow, Table, grid, headings, marks
from pytest_vlmcomp.reports.view import Condition, row_key

_AVERAGE = "Avg"
_HEADINGS = {metric: heading for heading, metric in PAPER_COLUMNS.items()} | {_AVERAGE: _AVERAGE}
_PAPER_BENCHMARKS = {metric.partition("/")[0] for metric in PAPER_COLUMNS.values()}


def side_by_side(conditions: Sequence[Condition], only_published: bool = False) -> list[Table]:
    """A single condition gets a table only to show published figures or the paper's Avg."""
    rows = [row for row in map(_paper_row, conditions) if row.scores]
    if len(conditions) == 1 or only_published:
        protocols = {section.method.protocol for c in conditions for section in c.run.sections}
        has_average = "paper" in protocols and any(_AVERAGE in row.scores for row in rows)
        is_wanted = has_average or any(row.published for row in rows)
        return [_paper_table(conditions, rows)] if is_wanted else []
    tables = [_paper_table(conditions, rows)] if rows else []
    scored = dict.fromkeys(name for each in conditions for name in _scores(each, each.metrics))
    if others := [name for name in scored if name.partition("/")[0] not in _PAPER_BENCHMARKS]:
        rows = [GridRow(c.label, own, {}) for c in conditions if (own := _scores(c, others))]
        tables.append(grid(*headings("Side by side", others), rows, _unequal(conditions, others)))
    return tables


def _scores(condition: Condition, names: Iterable[str]) -> dict[str, tuple[float, str]]:
    metrics = [condition.metrics[name] for name in names if condition.has(name)]
    return {metric.name: (metric.accuracy, marks(metric)) for metric in metrics}


def _paper_row(condition: Condition) -> GridRow:
    """A published figure stands only under a score on the whole official set."""
    scores = _scores(condition, PAPER_COLUMNS.values())
    if len(scores) == len(PAPER_COLUMNS):
        metrics = [condition.metrics[name] for name in scores]
        scores[_AVERAGE] = fmean(metric.accuracy for metric in metrics), marks(*metrics)
    if not (published := PUBLISHED.get((condition.run.preset, condition.run.mode.name))):
        return GridRow(condition.label, scores, {})
    figures = {**published.scores, _AVERAGE: published.average}
    whole = [name for name, (_, marked) in scores.items() if not marked]
    benchmarks = {name.partition("/")[0] for name in whole}
    note = published.note(each for each in condition.run.sections if each.benchmark in benchmarks)
    shown = {name: (figure, note) for name in whole if (figure := figures[name]) is not None}
    return GridRow(condition.label, scores, shown)


def _paper_table(conditions: Sequence[Condition], rows: Sequence[GridRow]) -> Table:
    columns = {name: _HEADINGS[name] for name in _HEADINGS if any(name in r.scores for r in rows)}
    if unequal := _unequal(conditions, columns):
        unequal.add(_AVERAGE)
    legend = [f"{heading}={name}" for name, heading in columns.items() if name != _AVERAGE]
    notes = [f"{', '.join(legend)}."]
    if _AVERAGE in columns:
        notes.append("Avg: the mean of the 14 cells.")
    # Under the paper's protocol, one column can hold tasks of different difficulty.
    uneven = []
    for name, heading in columns.items():
        chances = [each.metrics[name].chance for each in conditions if each.has(name)]
        if chances and max(chances) - min(chances) > 1:
            uneven.append(heading)
    if uneven:
        notes.append(f"Chance differs between rows in {', '.join(uneven)}: see -v or the report.")
    table = grid("In the paper's layout", columns, rows, unequal)
    return replace(table, footnotes=(*notes, *table.footnotes))


def _unequal(conditions: Sequence[Condition], metrics: Iterable[str]) -> set[str]:
    """The metrics for which the conditions did not all score the same rows."""

    def scored(condition: Condition, metric: str) -> frozenset[tuple[str, ...]]:
        return frozenset(row_key(r) for r in condition.measurements[metric].rows if r.is_scored)

    return {m for m in metrics if len({scored(c, m) for c in conditions if c.has(m)}) > 1}
