"""Standings as text, Markdown, LaTeX or CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_vlmcomp.reports import markdown, terminal
from pytest_vlmcomp.reports.printable import one_line
from pytest_vlmcomp.reports.published import published_for
from pytest_vlmcomp.reports.spreadsheet import as_text
from pytest_vlmcomp.reports.standings import Standing, Standings
from pytest_vlmcomp.reports.table import Table, without_empty_columns

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a line's end, TeX would take the first two for options of it.
    | {"[": "{[}", "*": "{*}", "\\": r"\textbackslash{}", "|": r"\textbar{}", "`": r"\`{}"}
    | {"~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


def render_standings(found: Sequence[Standings], form: str, with_published: bool) -> str:
    if form == "csv":
        return _csv(found, with_published)
    notes = notes_of(found, with_published)
    tables = [_table(standings, with_published) for standings in found]
    if form == "latex":
        return "\n\n".join(
            _latex(table, notes_of([standings], with_published))
            for table, standings in zip(tables, found, strict=True)
        )
    tables[-1] = replace(tables[-1], footnotes=notes)
    if form == "text":
        return "\n\n".join(map(terminal.render_table, tables))
    return "\n\n".join(
        f"{markdown.inline(table.title)}\n\n{markdown.render_table(table)}" for table in tables
    )


def notes_of(found: Sequence[Standings], with_published: bool) -> tuple[str, ...]:
    notes = [note for standings in found for note in standings.notes]
    if with_published:
        cited = [
            note for each in found for line in each.lines for _, note in _published(each, line)
        ]
        notes += cited or ["Nothing is published for these models, modes and metrics."]
    return tuple(dict.fromkeys(notes))


def short_labels(standings: Standings) -> tuple[str, list[str]]:
    """The model or mode that all have, and each one's label without it."""
    labels = [line.entrant.label for line in standings.lines]
    models, modes = zip(*(label.rsplit(" ", 1) for label in labels), strict=True)
    for common, own in ((models, modes), (modes, models)):
        if len(set(common)) == 1:
            return common[0], list(own)
    return "", labels


def _published(standings: Standings, line: Standing) -> Iterator[tuple[float, str]]:
    entrant, metric = line.entrant, standings.metric
    published = published_for(entrant.run.preset, entrant.mode)
    if published and metric in published.scores:
        yield published.scores[metric], published.note(entrant.sections(metric))


def _finding(standings: Standings, line: Standing) -> str:
    if line is standings.reference:
        return "best" if standings.is_ranked else "reference"
    return line.finding or ("may be best" if standings.is_ranked else "unclear")


def _table(standings: Standings, with_published: bool) -> Table:
    common, labels = short_labels(standings)
    rows = [
        (
            label,
            "{:.1f} ({:.1f} to {:.1f})".format(line.accuracy, *line.interval),
            "".join(str(score) for score, _ in _published(standings, line) if with_published),
            "{:+.1f} ({:+.1f} to {:+.1f})".format(line.change, *line.change_interval)
            * (line is not standings.reference),
            _finding(standings, line) * (len(labels) > 1),
        )
        for label, line in zip(labels, standings.lines, strict=True)
    ]
    header = "condition", "accuracy", "published", "change", "finding"
    size = f"{standings.n:,} rows in {standings.clusters:,} clusters"
    title = ", ".join(filter(None, [standings.metric + standings.marks, common, size]))
    if varied := dict.fromkeys(what for line in standings.lines for what in line.differs_in):
        title += f". Differing in: {', '.join(varied)}"
    return Table(*without_empty_columns(header, rows), title=title, word_columns=("finding",))


def _csv(found: Sequence[Standings], with_published: bool) -> str:
    records = [
        {
            "condition": line.entrant.label,
            "metric": each.metric,
            "accuracy": line.accuracy,
            "n": each.n,
            "change": line.change,
            "change_low": line.change_interval[0],
            "change_high": line.change_interval[1],
            "accuracy_low": line.interval[0],
            "accuracy_high": line.interval[1],
            "against": each.reference.entrant.label,
            "finding": _finding(each, line),
            "differs_in": ", ".join(line.differs_in),
            "model": line.entrant.run.model,
            "mode": line.entrant.mode.name,
            "shots": line.entrant.mode.shots,
            "draws": len(line.by_draw),
            "by_draw": " ".join(f"{accuracy:.4f}" for accuracy in line.by_draw),
            "sample": bool(each.marks),
        }
        | ({"published": next(_published(each, line), [""])[0]} if with_published else {})
        for each in found
        for line in each.lines
    ]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(_csv_cell, record.values()) for record in records)
    return text.getvalue().rstrip("\n")


def _csv_cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 6)
    return as_text(value) if isinstance(value, str) else value


def _latex(table: Table, notes: Sequence[str]) -> str:
    def escaped(text: str) -> str:
        signed = re.sub(r"(?<![^ (])-(?=\d)", "$-$", one_line(text).translate(_LATEX))
        return signed.replace("--", "-{}-")

    columns = "".join("l" if table.aligns_left(i) else "r" for i in range(len(table.header)))
    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in (table.header, *table.rows))
    is_latin = max("".join([table.title, header, *rows])) < "\u0180"
    lines = (
        r"\begin{table} % Needs \usepackage{booktabs}"
        + ", and xelatex or lualatex with a font for its letters" * (not is_latin),
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        rf"\caption{{{escaped(' '.join([f'{table.title}.', *notes]))}}}",
        r"\end{table}",
    )
    return "\n".join(lines)
