"""A run as plain text: one table, each finding once, then the result and what to run next."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports import summary, view
from pytest_vlmcomp.reports.formats import to_text, wrapped
from pytest_vlmcomp.reports.printable import for_log, one_line
from pytest_vlmcomp.reports.side_by_side import side_by_side
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.wording import some

_FINDINGS_SHOWN = 3
_MOST_ROWS = 24
"""A longer table of several conditions shows only totals and failures, like a gated run's."""


def render_run(
    run: Run,
    judgements: Sequence[Judgement],
    folder: Path | None = None,
    verbose: bool = False,
    command: str | None = None,
) -> str:
    """Starts with a title. `folder` holds the run's files, and `command` is the one that ran."""
    conditions = view.conditions_of({"": (run, judgements)})
    status, detail = view.headline(run, judgements)
    is_long = len(conditions) > 1 and sum(len(each.metrics) for each in conditions) > _MOST_ROWS
    is_brief = not verbose and (is_long or any(each.is_gated for each in conditions))
    blocks = [
        one_line(summary.title(conditions)),
        to_text(summary.score_table(conditions, is_brief)) or "Nothing was run.",
        *(f"\n{block}\n" for block in _further_tables(conditions, verbose) if block),
        wrapped([summary.cost_line(conditions), *summary.remarks(conditions)]),
        *_findings(conditions, verbose),
        wrapped([f"{status.upper()}. {detail}"]),
        *map(one_line, _next_steps(run, conditions, folder, command)),
    ]
    return for_log("\n".join(filter(None, blocks)).replace("\n\n\n", "\n\n"))


def _further_tables(conditions: Sequence[view.Condition], verbose: bool) -> Iterator[str]:
    yield from map(to_text, side_by_side(conditions, only_published=not verbose))
    for each in conditions:
        if verbose or any(metric.blind is not None for metric in each.metrics.values()):
            label = one_line(each.label) if len(conditions) > 1 else ""
            table = to_text(summary.check_table(each, each.has_record))
            notes = wrapped(summary.details(each.run)) if verbose else ""
            yield "\n".join(filter(None, [label, table, notes]))


def _findings(conditions: Sequence[view.Condition], verbose: bool) -> Iterator[str]:
    """Verdicts with one cause share a message, unless `verbose`."""
    alike = defaultdict(list)
    for name, text, condition, verdict in summary.findings(conditions, verbose):
        cause = text if verbose else verdict.cause or text
        alike[verdict.status, cause].append((name, text, condition, verdict))
    groups = list(alike.values())
    shown = len(groups) if verbose else _FINDINGS_SHOWN
    for (name, text, condition, verdict), *others in groups[:shown]:
        answer, *rest = text.split("\n")
        also = f" and {len(others):,} more" if others else ""
        if verdict.status == "passed" and not verbose:
            yield wrapped([f"{name}{also}: {answer}"])
            yield wrapped([verdict.assumption or ""], indent="  ")
        else:
            test_id = view.gate_id(condition.judgement, verdict)
            yield one_line(f"{verdict.status.upper()} {test_id}{also}")
            if "/" not in answer.partition(" ")[0]:  # A path must stay as it is.
                answer = answer[:1].upper() + answer[1:]
            yield wrapped([answer, *rest], indent="  ")
    if hidden := [name for group in groups[shown:] for name, *_ in group]:
        yield wrapped([f"-v also gives the verdicts on {some(hidden, 2)}."])


def _next_steps(
    run: Run, conditions: Sequence[view.Condition], folder: Path | None, command: str | None
) -> Iterator[str]:
    where = shlex.quote(str(folder))
    if folder and run.shard and not run.stopped:
        yield f"To gate all shards: vlmcomp merge {where} OTHER_SHARDS --out DIR"
    elif folder and len(conditions) > 1 and not any(each.judgement.failed for each in conditions):
        yield f"To compare them: vlmcomp table {where}"
    elif folder:
        yield f"To see the examples: vlmcomp report {where}"
    for explain in view.explain_commands(conditions)[:_FINDINGS_SHOWN]:
        yield f"To find the cause: {explain}"
    if command and "--vlm-update-baseline" not in command:
        reasons = {verdict.reason for each in conditions for verdict in each.verdicts.values()}
        records = {(part.baseline_name, part.mode) for part in run.runs}
        is_partial = any(section.pending for part in run.runs for section in part.sections)
        can_record = len(records) == len(run.runs) and not (is_partial or run.failed_items)
        if run.stopped and any(each.outcomes for each in conditions):
            yield f"To resume: {command}"
        elif reasons == {"no baseline"} and can_record:
            yield f"To record it: {command} --vlm-update-baseline"
