"""How `compare` and `merge` end: files, the table and the exit code."""

from collections.abc import Sequence
from pathlib import Path

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.gate.verdict import Judgement, write_judgements
from pytest_vlmcomp.reports.publish import publish
from pytest_vlmcomp.reports.terminal import render_run
from pytest_vlmcomp.results.run import Run
from pytest_vlmcomp.results.store import REPORTS


def discard_reports(folder: Path) -> None:
    """An earlier run's verdicts must not pass for this one's."""
    try:
        for name in REPORTS:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write results to {folder}: {error.strerror}.") from error


def conclude(
    run: Run, judgements: Sequence[Judgement], folder: Path | None, verbose: bool = False
) -> int:
    """Exit as pytest would have: 1 if a gate or an item failed, or the run did not finish."""
    if folder:
        write_judgements(judgements, folder)
        publish(run, judgements, folder)
    print(render_run(run, judgements, folder, verbose))
    failed = run.stopped or run.failed_items or any(judgement.failed for judgement in judgements)
    return 1 if failed else 0
