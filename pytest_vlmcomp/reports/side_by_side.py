"""A run's models and modes in grids: the paper's layout, and one for the other benchmarks."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from pytest_vlmcomp.reports.published import PAPER_COLUMNS, published_for
from pytest_vlmcomp.reports.table import GridRow, Table, grid, marks, short_headings
from pytest_vlmcomp.reports.view import Condition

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
        tables.append(grid("Side by side", rows, short_headings(others), _unequal(conditions)))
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
    if not (published := published_for(condition.run.preset, condition.run.mode)):
        return GridRow(condition.label, scores, {})
    figures = {**published.scores, _AVERAGE: published.average}
    whole = [name for name, (_, marked) in scores.items() if not marked]
    benchmarks = {name.partition("/")[0] for name in whole}
    note = published.note(each for each in condition.run.sections if each.benchmark in benchmarks)
    shown = {name: (figure, note) for name in whole if (figure := figures[name]) is not None}
    return GridRow(condition.label, scores, shown)


def _paper_table(conditions: Sequence[Condition], rows: Sequence[GridRow]) -> Table:
    columns = {name: _HEADINGS[name] for name in _HEADINGS if any(name in r.scores for r in rows)}
    unequal = _unequal(conditions)
    if unequal & _HEADINGS.keys():
        unequal.add(_AVERAGE)
    notes = ["Avg: the mean of the 14 cells."] if _AVERAGE in columns else []
    # Under the paper's protocol, one column can hold tasks of different difficulty.
    uneven = []
    for name, heading in columns.items():
        chances = [each.metrics[name].chance for each in conditions if each.has(name)]
        if chances and max(chances) - min(chances) > 1:
            uneven.append(heading)
    if uneven:
        notes.append(f"Chance differs between rows in {', '.join(uneven)}: see -v or the report.")
    table = grid("In the paper's layout", rows, columns, unequal)
    return replace(table, footnotes=(*notes, *table.footnotes))


def _unequal(conditions: Sequence[Condition]) -> set[str]:
    """The metrics of the benchmarks on which the conditions did not all score the same rows."""
    scored = defaultdict(set)
    for each in conditions:
        for benchmark in {section.benchmark for section in each.run.sections}:
            rows = (row for row in each.outcomes if row.example.benchmark == benchmark)
            scored[benchmark].add(frozenset(row.content for row in rows if row.is_scored))
    names = {name for each in conditions for name in each.metrics}
    return {name for name in names if len(scored[name.partition("/")[0]]) > 1}
