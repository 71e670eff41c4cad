"""A run as GitHub Markdown, for a pull request or a job summary."""

import re
from collections.abc import Iterator, Sequence

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.mode_summary import check_table, mode_notes, mode_title, score_table
from pytest_vlmcomp.reports.printable import one_line, printable, shortened
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.table import Table
from pytest_vlmcomp.reports.terminal import wrapped
from pytest_vlmcomp.reports.view import Finding, ModeView, findings, headline, view_modes
from pytest_vlmcomp.results.run import Run

COMMENT_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""

_FORMAT = "<!-- vlmcomp summary, format 1 -->"
_CUT = "Parts were left out to fit GitHub's size limit. `vlmcomp report` shows more."
_MESSAGES_SHOWN = 10
_ROWS_SHOWN = 100
_LONGEST_TEXT = 1500
# Text in which GitHub finds no markup, link, mention or emoji.
_PLAIN = re.compile(r"(?!.*www\.)(?:[A-Za-z0-9 /.,%+()=;'!-]|(?<=\w)_(?=\w)|: |(?<=\d)\*(?=!?$))*")


def render_markdown(run: Run, judgements: Sequence[Judgement], limit: int = COMMENT_BYTES) -> str:
    """At most `limit` bytes. A block that does not fit is left out whole, so none is left open."""
    kept: list[str] = []
    room = limit - len(_CUT) - 1
    is_cut = False
    for block in _blocks(run, judgements):
        if (size := len(block.encode()) + 2) <= room:
            kept.append(block)
            room -= size
        elif kept:
            is_cut = True
        else:
            return ""
    return "\n\n".join([*kept, _CUT] if is_cut else kept) + "\n"


def _blocks(run: Run, judgements: Sequence[Judgement]) -> Iterator[str]:
    """Most needed first."""
    views = view_modes(run, judgements)
    result = headline(run, judgements)
    yield f"{_FORMAT}\n## vlmcomp: {result.status}\n\n{_inline(result.detail)}"
    alarming = [
        finding
        for finding in findings(views, judgements)
        if finding.verdict.status in ("failed", "inconclusive")
    ]
    yield from map(_finding, alarming[:_MESSAGES_SHOWN])
    if len(alarming) > _MESSAGES_SHOWN:
        yield f"{len(alarming) - _MESSAGES_SHOWN:,} more verdicts failed or were inconclusive."
    yield from (f"### {_inline(table.title)}\n\n{_table(table)}" for table in side_by_side(views))
    failed_first = sorted(views, key=lambda view: not (view.judgement and view.judgement.failed))
    yield from map(_mode, failed_first)


def _finding(finding: Finding) -> str:
    verdict = finding.verdict
    subject = _inline(f"{finding.label}, {verdict.name}") + " (sample)" * finding.is_sample
    message = printable(shortened(verdict.message, _LONGEST_TEXT))
    return f"**{verdict.status.capitalize()}:** {subject}\n\n{_fenced(message)}"


def _mode(view: ModeView) -> str:
    tables = [_table(table) for table in (score_table(view), check_table(view)) if table.rows]
    notes = wrapped(mode_notes(view))
    return "\n\n".join(
        [f"### {_inline(mode_title(view))}", *tables, *([_fenced(notes)] if notes else [])]
    )


def _table(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(_inline(cell).replace("|", "\\|") for cell in cells) + " |"

    rule = "|".join(":--" if table.aligns_left(i) else "--:" for i in range(len(table.header)))
    lines = [line(table.header), f"|{rule}|", *map(line, table.rows[:_ROWS_SHOWN])]
    footnotes = list(table.footnotes)
    if len(table.rows) > _ROWS_SHOWN:
        footnotes.append(f"{len(table.rows) - _ROWS_SHOWN:,} more rows were left out.")
    # Footnotes are our own words, so they need no code span.
    escaped = [re.sub(r"[*\[\]_]", r"\\\g<0>", footnote) for footnote in footnotes]
    return "\n\n".join(["\n".join(lines), *escaped])


def _inline(text: str) -> str:
    """A code span is the only place where GitHub leaves `@name`, `#12` and addresses alone."""
    text = one_line(shortened(text.strip(), _LONGEST_TEXT))
    if _PLAIN.fullmatch(text):
        return text
    ticks = _ticks_around(text, 1)
    return f"{ticks} {text} {ticks}"


def _fenced(text: str) -> str:
    ticks = _ticks_around(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _ticks_around(text: str, fewest: int) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(fewest, longest + 1)
