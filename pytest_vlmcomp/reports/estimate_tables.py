"""What `vlmcomp table` prints: a grid, one metric in detail, or a CSV file."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pytest_vlmcomp.reports import table
from pytest_vlmcomp.reports.estimates import Estimate, MetricEstimates
from pytest_vlmcomp.reports.printable import for_spreadsheet

_FINDING_MARKS = {"better": "+", "worse": "-"}
_COLUMNS = ("condition", "accuracy", "interval", "published", "change", "at worst", "at best")
_INTERVALS = "Intervals are 95%, with an image's rows as one cluster."
_BOUNDS = "Changes are on the same rows. At worst and at best are each a one-sided 95% bound."


def short_labels(lines: Iterable[Estimate]) -> tuple[str, dict[str, str]]:
    """The model or mode that all lines share, and each label without it."""
    labels = {line.label: line.label for line in lines}
    models, modes = zip(*(label.rsplit(" ", 1) for label in labels), strict=True)
    for common, own in ((models, modes), (modes, models)):
        if len(set(common)) == 1:
            return common[0], dict(zip(labels, own, strict=True))
    return "", labels


def grid_table(found: Sequence[MetricEstimates]) -> table.Table:
    """A ranked grid is in the order of its first total."""
    totals_first = sorted(found, key=lambda each: not each.is_total)
    common, labels = short_labels(line for each in totals_first for line in each.lines)
    rows = []
    for label, short in labels.items():
        own = [(each, line) for each in found for line in each.lines if line.label == label]
        scores = {
            each.metric: (line.accuracy, each.marks + _FINDING_MARKS.get(line.finding, ""))
            for each, line in own
        }
        published = {each.metric: line.published for each, line in own if line.published}
        rows.append(table.GridRow(short, scores, published))
    grid = table.grid(*table.headings("Accuracy (%)", [each.metric for each in found]), rows)
    notes = [note for each in found for note in each.notes]
    if len(labels) > 1:
        references = dict.fromkeys(labels[each.reference.label] for each in found)
        against = "the best" if found[0].is_ranked else " or ".join(references)
        notes.insert(0, f"Shown to be better (+) or worse (-) than {against}, on the same rows.")
    return replace(
        grid,
        title=f"{grid.title}, {common}" if common else grid.title,
        rows=(*grid.rows, ("rows", *(f"{each.n:,}" for each in found))),
        footnotes=(*dict.fromkeys(notes), *grid.footnotes),
    )


def detailed_table(estimates: MetricEstimates) -> table.Table:
    common, labels = short_labels(estimates.lines)
    rows = []
    for line in estimates.lines:
        accuracy = table.percent(line.accuracy)
        row = {
            "condition": labels[line.label],
            "accuracy": table.Best(accuracy) if estimates.is_best(line) else accuracy,
            "interval": "({:.1f} to {:.1f})".format(*line.interval),
            "published": str(line.published[0]) if line.published else "",
            "finding": line.finding if len(labels) > 1 else "",
        }
        if line is not estimates.reference:
            row["change"] = f"{line.change:+.1f}"
            row["at worst"], row["at best"] = (f"{end:+.1f}" for end in line.change_interval)
        rows.append(row)
    size = f"{estimates.n:,} rows in {estimates.clusters:,} clusters"
    title = ", ".join(filter(None, [estimates.metric + estimates.marks, common, size]))
    if varied := dict.fromkeys(what for line in estimates.lines for what in line.differs_in):
        title += f". Differing in: {', '.join(varied)}"
    return table.Table(*table.tabulated([*_COLUMNS, "finding"], rows), notes_of([estimates]), title)


def notes_of(found: Sequence[MetricEstimates]) -> list[str]:
    notes = [note for each in found for note in (*each.notes, *table.explain_marks(each.marks))]
    sources = [line.published[1] for each in found for line in each.lines if line.published]
    bounds = [_BOUNDS] if any(len(each.lines) > 1 for each in found) else []
    return list(dict.fromkeys([_INTERVALS, *bounds, *notes, *sources]))


def to_csv(found: Sequence[MetricEstimates], with_published: bool) -> str:
    records = [
        {
            "condition": for_spreadsheet(line.label),
            "metric": for_spreadsheet(each.metric),
            "accuracy": round(line.accuracy, 6),
            "n": each.n,
            "change": round(line.change, 6),
            "change_low": round(line.change_interval[0], 6),
            "change_high": round(line.change_interval[1], 6),
            "accuracy_low": round(line.interval[0], 6),
            "accuracy_high": round(line.interval[1], 6),
            "against": for_spreadsheet(each.reference.label),
            "finding": line.finding,
            "differs_in": for_spreadsheet(", ".join(line.differs_in)),
            "model": for_spreadsheet(line.run.model),
            "mode": for_spreadsheet(line.run.mode.name),
            "shots": line.run.mode.shots,
            "draws": len(line.by_draw),
            "by_draw": " ".join(f"{accuracy:.4f}" for accuracy in line.by_draw),
            "sample": bool(each.marks),
            **({"published": line.published and line.published[0]} if with_published else {}),
            "best": each.is_best(line),
        }
        for each in found
        for line in each.lines
    ]
    writer = csv.DictWriter(text := io.StringIO(), records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().rstrip("\n")
