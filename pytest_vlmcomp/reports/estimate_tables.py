"""What `vlmcomp table` prints: a grid, one metric in detail, or a CSV file."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace

from pytest_vlmcomp.reports.estimates import Estimate, MetricEstimates, short_labels
from pytest_vlmcomp.reports.grid import GridRow, grid, short_headings
from pytest_vlmcomp.reports.spreadsheet import as_text
from pytest_vlmcomp.reports.table import Best, Table, explain_marks, percent, without_empty_columns

_FINDING_MARKS = {"better": "+", "worse": "-"}
_INTERVALS = "Intervals are 95%, with an image's rows as one cluster."
_BOUNDS = "Changes are on the same rows. At worst and at best are each a one-sided 95% bound."


def grid_table(found: Sequence[MetricEstimates]) -> Table:
    """A ranked grid is in the order of its first total."""
    totals_first = sorted(found, key=lambda each: not each.is_total)
    groups = list(dict.fromkeys(line.group for each in totals_first for line in each.lines))
    common, labels = short_labels(groups)
    rows = []
    for group, label in zip(groups, labels, strict=True):
        own = [(each, line) for each in found for line in each.lines if line.group is group]
        scores = {
            each.metric: (line.accuracy, each.marks + _FINDING_MARKS.get(line.finding, ""))
            for each, line in own
        }
        cited = {each.metric: line.published for each, line in own if line.published}
        published = {metric: figure for metric, (figure, _) in cited.items()}
        source = " ".join(dict.fromkeys(note for _, note in cited.values()))
        rows.append(GridRow(label, scores, published, source))
    table = grid("Accuracy (%)", rows, short_headings([each.metric for each in found]))
    notes = [note for each in found for note in each.notes]
    if len(groups) > 1:
        references = dict.fromkeys(labels[groups.index(each.reference.group)] for each in found)
        against = "the best" if found[0].is_ranked else " or ".join(references)
        notes.insert(0, f"Shown to be better (+) or worse (-) than {against}, on the same rows.")
    return replace(
        table,
        title=f"{table.title}, {common}" if common else table.title,
        rows=(*table.rows, ("rows", *(f"{each.n:,}" for each in found))),
        footnotes=(*dict.fromkeys(notes), *table.footnotes),
    )


def detailed_table(estimates: MetricEstimates) -> Table:
    common, labels = short_labels([line.group for line in estimates.lines])
    rows = []
    for label, line in zip(labels, estimates.lines, strict=True):
        accuracy = percent(line.accuracy)
        changes = [f"{points:+.1f}" for points in (line.change, *line.change_interval)]
        rows.append(
            (
                label,
                Best(accuracy) if estimates.is_best(line) else accuracy,
                "({:.1f} to {:.1f})".format(*line.interval),
                str(line.published[0]) if line.published else "",
                *(("", "", "") if line is estimates.reference else changes),
                _finding(estimates, line) if len(labels) > 1 else "",
            )
        )
    header = (
        "condition",
        "accuracy",
        "interval",
        "published",
        "change",
        "at worst",
        "at best",
        "finding",
    )
    size = f"{estimates.n:,} rows in {estimates.clusters:,} clusters"
    title = ", ".join(filter(None, [estimates.metric + estimates.marks, common, size]))
    if varied := dict.fromkeys(what for line in estimates.lines for what in line.differs_in):
        title += f". Differing in: {', '.join(varied)}"
    columns = without_empty_columns(header, rows)
    return Table(*columns, notes_of([estimates]), title, word_columns=("finding",))


def notes_of(found: Sequence[MetricEstimates]) -> tuple[str, ...]:
    notes = [note for each in found for note in (*each.notes, *explain_marks(each.marks))]
    sources = [line.published[1] for each in found for line in each.lines if line.published]
    bounds = [_BOUNDS] if any(len(each.lines) > 1 for each in found) else []
    return tuple(dict.fromkeys([_INTERVALS, *bounds, *notes, *sources]))


def to_csv(found: Sequence[MetricEstimates], with_published: bool) -> str:
    records = [
        {
            "condition": as_text(line.group.label),
            "metric": as_text(each.metric),
            "accuracy": round(line.accuracy, 6),
            "n": each.n,
            "change": round(line.change, 6),
            "change_low": round(line.change_interval[0], 6),
            "change_high": round(line.change_interval[1], 6),
            "accuracy_low": round(line.interval[0], 6),
            "accuracy_high": round(line.interval[1], 6),
            "against": as_text(each.reference.group.label),
            "finding": _finding(each, line),
            "differs_in": as_text(", ".join(line.differs_in)),
            "model": as_text(line.group.run.model),
            "mode": as_text(line.group.mode.name),
            "shots": line.group.mode.shots,
            "draws": len(line.by_draw),
            "by_draw": " ".join(f"{accuracy:.4f}" for accuracy in line.by_draw),
            "sample": bool(each.marks),
        }
        | ({"published": line.published and line.published[0]} if with_published else {})
        | {"best": each.is_best(line)}
        for each in found
        for line in each.lines
    ]
    writer = csv.DictWriter(text := io.StringIO(), records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().rstrip("\n")


def _finding(estimates: MetricEstimates, line: Estimate) -> str:
    if line is estimates.reference:
        return "best" if estimates.is_ranked else "reference"
    return line.finding or ("may be best" if estimates.is_ranked else "unclear")
