"""A run as GitHub Markdown, for a pull request or a job summary."""

from collections.abc import Iterator, Sequence

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports import summary, view
from pytest_vlmcomp.reports.formats import fenced, inline, to_markdown, wrapped
from pytest_vlmcomp.reports.printable import one_line
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.results.run import Run

COMMENT_BYTES = 60_000
"""GitHub refuses a comment of more than 65,536 characters."""

_FORMAT = "<!-- vlmcomp summary, format 1 -->"
_CUT = "Parts were left out to fit GitHub's size limit. `vlmcomp report` shows more."
_MESSAGES_SHOWN = 5
_MOST_ROWS = 100
"""A longer table shows only totals and failures."""


def render_markdown(run: Run, judgements: Sequence[Judgement], limit: int = COMMENT_BYTES) -> str:
    """At most `limit` bytes. A block that does not fit is left out whole, so none is left open."""
    blocks, kept = list(_blocks(run, judgements)), []
    room = limit - len(_CUT) - 1
    for block in blocks:
        if (size := len(block.encode()) + 2) <= room:
            kept.append(block)
            room -= size
        elif not kept:
            return ""
    return "\n\n".join(kept if kept == blocks else [*kept, _CUT]) + "\n"


def _blocks(run: Run, judgements: Sequence[Judgement]) -> Iterator[str]:
    """The most important comes first."""
    conditions = view.conditions_of({"": (run, judgements)})
    status, detail = view.headline(run, judgements)
    yield f"{_FORMAT}\n## vlmcomp: {status}\n\n{inline(detail)}"
    is_long = sum(len(each.metrics) for each in conditions) > _MOST_ROWS
    if (table := summary.score_table(conditions, is_long, failures_first=True)).rows:
        yield f"{inline(summary.title(conditions))}:\n\n{to_markdown(table)}"
    findings = list(summary.findings(conditions))
    for name, text, _, verdict in findings[:_MESSAGES_SHOWN]:
        yield f"**{verdict.status.capitalize()}:** {inline(name)}\n\n{fenced(wrapped([text]))}"
    if len(findings) > _MESSAGES_SHOWN:
        yield f"{len(findings) - _MESSAGES_SHOWN:,} more verdicts are in the report."
    if commands := "\n".join(map(one_line, view.explain_commands(conditions)[:_MESSAGES_SHOWN])):
        yield f"To find the cause:\n\n{fenced(commands)}"
    if notes := wrapped(summary.remarks(conditions)):
        yield fenced(notes)
    yield from (_collapsed(table.title, to_markdown(table)) for table in side_by_side(conditions))
    for each in conditions:
        table = summary.check_table(each, each.has_record)
        notes = fenced(wrapped([summary.cost_line([each]), *summary.details(each.run)]))
        yield _collapsed(each.label, f"{to_markdown(table)}\n\n{notes}" if table.rows else notes)


def _collapsed(title: str, body: str) -> str:
    """The blank lines make GitHub read the title as Markdown, where a code span keeps it text."""
    return f"<details><summary>\n\n{inline(title)}\n\n</summary>\n\n{body}\n\n</details>"
