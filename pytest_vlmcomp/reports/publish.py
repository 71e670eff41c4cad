"""The reports that every run leaves behind."""

import os
from collections.abc import Sequence
from pathlib import Path

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.files.storage import write_text
from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.markdown import render_markdown
from pytest_vlmcomp.reports.spreadsheet import write_csv
from pytest_vlmcomp.results.run import Run

STEP_SUMMARY_BYTES = 1024 * 1024
"""GitHub drops a step's whole summary when it is larger."""


def publish(run: Run, judgements: Sequence[Judgement], folder: Path) -> None:
    """Write summary.md and results.csv, and add the summary to the GitHub Actions job's."""
    summary = render_markdown(run, judgements)
    write_text(folder / "summary.md", summary)
    write_csv(run, judgements, folder / "results.csv")
    if target := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(target).open("ab") as file:
                room = STEP_SUMMARY_BYTES - os.fstat(file.fileno()).st_size - 1
                if len(summary.encode()) > room:
                    summary = render_markdown(run, judgements, room)
                if summary:
                    file.write(f"\n{summary}".encode())
        except OSError as error:
            raise VlmcompError(
                f"Could not append to GITHUB_STEP_SUMMARY ({target}): {error.strerror}. "
                f"The summary is in {folder / 'summary.md'}."
            ) from error
