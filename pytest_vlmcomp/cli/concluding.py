"""How `compare` and `merge` end: files, the table and the exit code."""

from pathlib import Path

from pytest_vlmcomp.gate.comparing import Comparison
from pytest_vlmcomp.gate.verdict import write_judgements
from pytest_vlmcomp.reports.publish import publish
from pytest_vlmcomp.reports.terminal import render_run


def conclude(judged: Comparison, folder: Path | None, verbose: bool) -> int:
    """Exit as pytest would have: 1 if a gate or an item failed, or the run did not finish."""
    if folder:
        write_judgements(judged.judgements, folder)
        publish(judged.candidate, judged.judgements, folder)
    print(render_run(judged.candidate, judged.judgements, folder, verbose))
    return 0 if judged.passed else 1
