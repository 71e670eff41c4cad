"""A run as plain text: one table, each finding once, then the verdict and what to run next."""

import shlex
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from wcwidth import wcswidth

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.mode_summary import (
    check_table,
    cost_line,
    details,
    remarks,
    run_title,
    score_table,
)
from pytest_vlmcomp.reports.printable import for_log, one_line, shortened
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.table import PARTIAL_MARK, SAMPLE_MARK, Table
from pytest_vlmcomp.reports.view import Finding, ModeView, findings, headline, view_modes
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.wording import some

WIDTH = 100
_SLACK = 10
"""A table may be this much wider before its layout changes."""
_LONGEST_NOTE = 2000
_FINDINGS_SHOWN = 3
_MOST_ROWS = 24
"""Past this, several models show only their totals and what did not pass."""


def render_run(
    run: Run,
    judgements: Sequence[Judgement],
    folder: Path | None = None,
    verbose: bool = False,
    command: str | None = None,
) -> str:
    """Starts with a title. `folder` holds the run's files, and `command` is the one that ran."""
    views = view_modes(run, judgements)
    result = headline(run, judgements)
    is_long = len(views) > 1 and sum(len(view.metrics) for view in views) > _MOST_ROWS
    is_brief = not verbose and (result.status == "passed" or is_long)
    blocks = [
        one_line(run_title(views)),
        render_table(score_table(views, is_brief)) or "Nothing was run.",
        *(f"\n{block}\n" for block in _further_blocks(views, verbose) if block),
        wrapped([cost_line(views)] * (verbose or not is_brief) + remarks(views)),
        *_findings(findings(views), verbose),
        wrapped([f"{result.status.upper()}. {result.detail}"]),
        *_next_steps(run, views, folder, command),
    ]
    return for_log("\n".join(filter(None, blocks)).replace("\n\n\n", "\n\n"))


def wrapped(notes: Iterable[str], indent: str = "") -> str:
    """Options, paths and addresses stay whole, so that they can be copied."""
    return "\n".join(
        textwrap.fill(
            one_line(line),
            WIDTH,
            initial_indent="  " if number else indent,
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for note in notes
        for number, line in enumerate(shortened(note, _LONGEST_NOTE).split("\n"))
    )


def render_table(table: Table) -> str:
    if not table.rows:
        return ""
    columns = [
        _aligned([one_line(cell) for cell in cells], table.aligns_left(index))
        for index, cells in enumerate(zip(table.header, *table.rows, strict=True))
    ]
    widths = [wcswidth(column[0]) for column in columns]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else " "
    header, *rows = (gap.join(cells).rstrip() for cells in zip(*columns, strict=True))
    if sum(widths) + len(widths) - 1 > WIDTH + _SLACK:
        # Long names get lines of their own, or the terminal would wrap every row.
        header = "  " + " ".join(column[0] for column in columns[1:]).rstrip()
        rows = [
            f"{name.rstrip()}\n  {' '.join(cells)}".rstrip()
            for name, *cells in list(zip(*columns, strict=True))[1:]
        ]
    return "\n".join(filter(None, [one_line(table.title), header, *rows, wrapped(table.footnotes)]))


def _further_blocks(views: Sequence[ModeView], verbose: bool) -> Iterator[str]:
    yield from map(render_table, side_by_side(views, only_published=not verbose))
    for view in views:
        if verbose or any(metric.blind is not None for metric in view.metrics.values()):
            parts = [render_table(check_table(view)), wrapped(details(view.run) * verbose)]
            yield "\n".join(filter(None, [one_line(view.label) * (len(views) > 1), *parts]))


def _findings(found: Sequence[Finding], verbose: bool) -> Iterator[str]:
    """Verdicts that say the same are said once. The table has said all of a plain pass."""
    alike = defaultdict(list)
    for finding in found:
        verdict = finding.verdict
        if verbose or verdict.status != "passed" or verdict.no_worse_than is not None:
            # With no figures of its own, a reason has one cause and one fix for all its metrics.
            is_own = verdict.status != "skipped" and (verdict.change or verdict.threshold)
            text = verdict.message.removeprefix(f"{verdict.name}: ")
            alike[verdict.status, text if verbose or is_own else verdict.reason].append(finding)
    shown = list(alike.values())[: None if verbose else _FINDINGS_SHOWN]
    for first, *others in shown:
        verdict = first.verdict
        answer, *rest = verdict.message.removeprefix(f"{verdict.name}: ").split("\n")
        also = f" and {len(others):,} more" if others else ""
        if verdict.status == "passed" and not verbose:
            yield wrapped([f"{first.name}{also}: {answer}"])
            yield wrapped([verdict.assumption or ""], indent="  ")
        else:
            yield one_line(f"{verdict.status.upper()} {first.test_id}{also}")
            if "/" not in answer.partition(" ")[0]:  # A path must stay as it is.
                answer = answer[:1].upper() + answer[1:]
            yield wrapped([answer, *rest], indent="  ")
    if unshown := [each.name for group in list(alike.values())[len(shown) :] for each in group]:
        yield wrapped([f"-v also gives the verdicts on {some(unshown, 2)}."])


def _next_steps(
    run: Run, views: Sequence[ModeView], folder: Path | None, command: str | None
) -> Iterator[str]:
    reasons = {verdict.reason for view in views for verdict in view.verdicts.values()}
    where = one_line(shlex.quote(str(folder)))
    if folder and run.shard:
        yield f"To gate all shards: vlmcomp merge {where} OTHER_SHARDS --out DIR"
    elif folder and len(views) > 1 and not any(v.judgement and v.judgement.failed for v in views):
        yield f"To compare them: vlmcomp table {where}"
    elif folder:
        yield f"To see the examples: vlmcomp report {where}"
    if command and "--vlm-update-baseline" not in command:
        if run.stopped and any(part.outcomes for view in views for part in view.run.sections):
            yield f"To resume: {one_line(command)}"
        elif reasons & {"no baseline", "nothing gated", "not recorded"} and _can_be_recorded(run):
            yield f"To record it: {one_line(command)} --vlm-update-baseline"


def _can_be_recorded(run: Run) -> bool:
    records = {(part.baseline_name, part.mode) for part in run.runs}
    is_partial = any(section.pending for part in run.runs for section in part.sections)
    return len(records) == len(run.runs) and not (is_partial or run.failed_items)


def _aligned(cells: Sequence[str], left: bool) -> list[str]:
    if left:
        width = max(map(wcswidth, cells))
        return [cell + " " * (width - wcswidth(cell)) for cell in cells]
    # Marks hang to the right, which keeps the decimal points in line.
    hanging = [len(cell) - len(cell.rstrip(SAMPLE_MARK + PARTIAL_MARK)) for cell in cells]
    most = max(hanging)
    cells = [cell + " " * (most - hang) for cell, hang in zip(cells, hanging, strict=True)]
    width = max(map(wcswidth, cells))
    return [" " * (width - wcswidth(cell)) + cell for cell in cells]
