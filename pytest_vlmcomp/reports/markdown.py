"""A run as GitHub Markdown, for a pull request or a job summary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.formats import backticks_for, inline, to_markdown, wrapped
from pytest_vlmcomp.reports.mode_summary import (
    check_table,
    cost_line,
    details,
    remarks,
    run_title,
    score_table,
)
from pytest_vlmcomp.reports.printable import one_line
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.table import Table
from pytest_vlmcomp.reports.view import (
    Finding,
    ModeView,
    explain_commands,
    findings,
    headline,
    view_modes,
)
from pytest_vlmcomp.results.run import Run

COMMENT_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""

_FORMAT = "<!-- vlmcomp summary, format 1 -->"
_CUT = "Parts were left out to fit GitHub's size limit. `vlmcomp report` shows more."
_MESSAGES_SHOWN = 5
_ROWS_SHOWN = 100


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
    yield f"{_FORMAT}\n## vlmcomp: {result.status}\n\n{inline(result.detail)}"
    is_long = sum(len(view.metrics) for view in views) > _ROWS_SHOWN
    if (table := score_table(views, is_brief=is_long, failures_first=True)).rows:
        yield f"{inline(run_title(views))}:\n\n{_table(table)}"
    told = [
        finding
        for finding in findings(views)
        if finding.verdict.status != "passed" or finding.verdict.no_worse_than is not None
    ]
    yield from map(_finding, told[:_MESSAGES_SHOWN])
    if len(told) > _MESSAGES_SHOWN:
        yield f"{len(told) - _MESSAGES_SHOWN:,} more verdicts are in the report."
    if commands := explain_commands(run, views)[:_MESSAGES_SHOWN]:
        lines = "\n".join(map(one_line, commands))
        yield f"To find the cause:\n\n{_fenced(lines)}"
    if notes := wrapped(remarks(views)):
        yield _fenced(notes)
    yield from (_folded(table.title, _table(table)) for table in side_by_side(views))
    yield from map(_mode, views)


def _finding(finding: Finding) -> str:
    verdict = finding.verdict
    message = wrapped([verdict.message.removeprefix(f"{verdict.name}: ")])
    return f"**{verdict.status.capitalize()}:** {inline(finding.name)}\n\n{_fenced(message)}"


def _mode(view: ModeView) -> str:
    table = check_table(view)
    notes = _fenced(wrapped([cost_line([view]), *details(view.run)]))
    return _folded(view.label, f"{_table(table)}\n\n{notes}" if table.rows else notes)


def _folded(title: str, body: str) -> str:
    """The blank lines make GitHub read the title as Markdown, where a code span keeps it text."""
    return f"<details><summary>\n\n{inline(title)}\n\n</summary>\n\n{body}\n\n</details>"


def _table(table: Table) -> str:
    if (more := len(table.rows) - _ROWS_SHOWN) > 0:
        footnotes = (*table.footnotes, f"{more:,} more rows were left out.")
        table = replace(table, rows=table.rows[:_ROWS_SHOWN], footnotes=footnotes)
    return to_markdown(table)


def _fenced(text: str) -> str:
    ticks = backticks_for(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"
