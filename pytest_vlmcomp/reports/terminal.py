"""A run as plain text."""

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.mode_summary import check_table, mode_notes, mode_title, score_table
from pytest_vlmcomp.reports.printable import one_line, printable, shortened
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.table import PARTIAL_MARK, SAMPLE_MARK, Table
from pytest_vlmcomp.reports.view import ModeView, run_notes, view_modes
from pytest_vlmcomp.results.run import Run

WIDTH = 100
_SLACK = 10
"""A table may be this much wider before its layout changes."""
_LONGEST_NOTE = 2000


def render_run(run: Run, judgements: Sequence[Judgement]) -> str:
    """Tables, notes and warnings. The verdicts' long messages are `render_verdicts`'."""
    views = view_modes(run, judgements)
    blocks = [
        *(block for view in views for block in _mode_blocks(view)),
        *map(_render_table, side_by_side(views)),
        wrapped(run_notes(run)),
    ]
    return "\n\n".join(filter(None, blocks))


def render_verdicts(judgements: Sequence[Judgement]) -> str:
    """The message of every verdict but those that passed."""
    return "\n\n".join(
        one_line(f"{verdict.status.upper()} {judgement.model} {judgement.mode}")
        + "\n"
        + textwrap.indent(printable(verdict.message), "  ")
        for judgement in judgements
        for verdict in judgement.verdicts
        if verdict.status != "passed"
    )


def render_skips(judgements: Sequence[Judgement]) -> str:
    """One message for each reason to skip, since pytest shows none."""
    messages: dict[str, str] = {}
    for judgement in judgements:
        for verdict in judgement.verdicts:
            if verdict.status == "skipped":
                messages.setdefault(verdict.reason, verdict.message)
    return wrapped(messages.values())


def wrapped(notes: Iterable[str]) -> str:
    """Options, paths and addresses stay whole, so that they can be copied."""
    return "\n".join(
        textwrap.fill(
            line,
            WIDTH,
            initial_indent="  " if number else "",
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for note in notes
        for number, line in enumerate(printable(shortened(note, _LONGEST_NOTE)).split("\n"))
    )


def _mode_blocks(view: ModeView) -> list[str]:
    return [
        f"{one_line(mode_title(view))}\n{_render_table(score_table(view)) or 'Nothing was run.'}",
        _render_table(check_table(view)),
        wrapped(mode_notes(view)),
    ]


def _render_table(table: Table) -> str:
    if not table.rows:
        return ""
    columns = [
        _aligned([one_line(cell) for cell in cells], table.aligns_left(index))
        for index, cells in enumerate(zip(table.header, *table.rows, strict=True))
    ]
    widths = [_width(column[0]) for column in columns]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else " "
    header, *rows = (gap.join(cells).rstrip() for cells in zip(*columns, strict=True))
    if sum(widths) + len(widths) - 1 > WIDTH + _SLACK:
        # Long names get lines of their own, or the terminal would wrap every row.
        header = "  " + " ".join(column[0] for column in columns[1:]).rstrip()
        rows = [
            f"{name.rstrip()}\n  {' '.join(cells)}".rstrip()
            for name, *cells in list(zip(*columns, strict=True))[1:]
        ]
    rule = "-" * min(WIDTH, _width(header))
    lines = [one_line(table.title), header, rule, *rows, wrapped(table.footnotes)]
    return "\n".join(filter(None, lines))


def _aligned(cells: Sequence[str], left: bool) -> list[str]:
    if left:
        width = max(map(_width, cells))
        return [cell + " " * (width - _width(cell)) for cell in cells]
    # Marks hang to the right, which keeps the decimal points in line.
    hanging = [len(cell) - len(cell.rstrip(SAMPLE_MARK + PARTIAL_MARK)) for cell in cells]
    most = max(hanging)
    cells = [cell + " " * (most - hang) for cell, hang in zip(cells, hanging, strict=True)]
    width = max(map(_width, cells))
    return [" " * (width - _width(cell)) + cell for cell in cells]


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in text
        if not unicodedata.combining(character)
    )
