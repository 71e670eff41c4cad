"""A run as plain text: one table, each finding once, then the verdict and what to run next."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.formats import to_text, wrapped
from pytest_vlmcomp.reports.mode_summary import (
    check_table,
    cost_line,
    details,
    remarks,
    run_title,
    score_table,
)
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.reports.view import (
    Finding,
    ModeView,
    explain_commands,
    findings,
    headline,
    view_modes,
)
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.wording import some

_FINDINGS_SHOWN = 3
_MOST_ROWS = 24
"""Past this, several models show only their totals and what failed, as a gated run does."""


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
    is_gated = any(
        v.recorded or v.change or v.threshold for w in views for v in w.verdicts.values()
    )
    is_brief = not verbose and (is_gated or is_long)
    is_cached = any(row.cached for v in views for part in v.run.sections for row in part.outcomes)
    costs = [cost_line(views)] if is_cached or not is_brief else []
    blocks = [
        one_line(run_title(views)),
        to_text(score_table(views, is_brief)) or "Nothing was run.",
        *(f"\n{block}\n" for block in _further_blocks(views, verbose) if block),
        wrapped(costs + remarks(views)),
        *_findings(findings(views), verbose),
        wrapped([f"{result.status.upper()}. {result.detail}"]),
        *_next_steps(run, views, folder, command),
    ]
    return for_log("\n".join(filter(None, blocks)).replace("\n\n\n", "\n\n"))


def _further_blocks(views: Sequence[ModeView], verbose: bool) -> Iterator[str]:
    yield from map(to_text, side_by_side(views, only_published=not verbose))
    for view in views:
        if verbose or any(metric.blind is not None for metric in view.metrics.values()):
            label = one_line(view.label) if len(views) > 1 else ""
            notes = wrapped(details(view.run)) if verbose else ""
            yield "\n".join(filter(None, [label, to_text(check_table(view)), notes]))


def _findings(found: Sequence[Finding], verbose: bool) -> Iterator[str]:
    """Verdicts that say the same are said once. The table has said all of a plain pass."""
    alike = defaultdict(list)
    for finding in found:
        verdict = finding.verdict
        if verbose or verdict.status != "passed" or verdict.no_worse_than is not None:
            # With no figures of its own, a reason has one cause and one fix for all its metrics.
            is_own = verdict.reason not in ("incomplete", "not comparable", "no baseline")
            text = verdict.message.removeprefix(f"{verdict.name}: ")
            alike[verdict.status, text if verbose or is_own else _kind(text)].append(finding)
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


def _kind(message: str) -> str:
    """Messages that start with the same words, apart from their numbers, have one cause."""
    return " ".join(word for word in message.split()[:6] if word.isalpha())[:18]


def _next_steps(
    run: Run, views: Sequence[ModeView], folder: Path | None, command: str | None
) -> Iterator[str]:
    reasons = {verdict.reason for view in views for verdict in view.verdicts.values()}
    where = one_line(shlex.quote(str(folder)))
    if folder and run.shard and not run.stopped:
        yield f"To gate all shards: vlmcomp merge {where} OTHER_SHARDS --out DIR"
    elif folder and len(views) > 1 and not any(v.judgement and v.judgement.failed for v in views):
        yield f"To compare them: vlmcomp table {where}"
    elif folder:
        yield f"To see the examples: vlmcomp report {where}"
    for explain in explain_commands(run, views)[:_FINDINGS_SHOWN]:
        yield f"To find the cause: {one_line(explain)}"
    if command and "--vlm-update-baseline" not in command:
        if run.stopped and any(part.outcomes for view in views for part in view.run.sections):
            yield f"To resume: {one_line(command)}"
        elif reasons == {"no baseline"} and _can_be_recorded(run):
            yield f"To record it: {one_line(command)} --vlm-update-baseline"


def _can_be_recorded(run: Run) -> bool:
    records = {(part.baseline_name, part.mode) for part in run.runs}
    is_partial = any(section.pending for part in run.runs for section in part.sections)
    return len(records) == len(run.runs) and not (is_partial or run.failed_items)
