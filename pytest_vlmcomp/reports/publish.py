"""The reports that every run leaves behind: summary.md and results.csv."""

import csv
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_vlmcomp.errors import VlmcompError
from pytest_vlmcomp.files.storage import replacing, write_text
from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.markdown import render_markdown
from pytest_vlmcomp.reports.printable import for_spreadsheet
from pytest_vlmcomp.reports.view import Condition, conditions_of
from pytest_vlmcomp.results.run import Run

STEP_SUMMARY_BYTES = 1024 * 1024
"""GitHub drops a step's whole summary when it is larger."""

CSV_FORMAT = 1
_CSV_HEADER = (
    *("model", "shots", "demos", "scorer", "protocol", "benchmark", "subset", "sample"),
    *("id", "correct", "text_correct", "image_correct", "counted", "change", "group", "tags"),
    *("images", "scores", "blind_scores", "replies", "error", "format", "mode"),
)


def publish(run: Run, judgements: Sequence[Judgement], folder: Path) -> None:
    """Write both files, and add the summary to that of the GitHub Actions job."""
    summary = render_markdown(run, judgements)
    write_text(folder / "summary.md", summary)
    _write_csv(conditions_of({"": (run, judgements)}), folder / "results.csv")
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


def _write_csv(conditions: Sequence[Condition], path: Path) -> None:
    counts = (len(row.example.captions) for each in conditions for row in each.outcomes)
    header = [*_CSV_HEADER, *(f"caption_{number}" for number in range(max(counts, default=0)))]
    with replacing(path) as file:
        file.write("\ufeff")  # Excel reads UTF-8 only after a byte-order mark.
        writer = csv.writer(file)
        writer.writerow(header)
        for condition in conditions:
            writer.writerows(row + [""] * (len(header) - len(row)) for row in _csv_rows(condition))


def _csv_rows(condition: Condition) -> Iterator[list[object]]:
    # With several images, one example can be broken in one metric and fixed in another.
    flips = defaultdict(set)
    for verdict in condition.judgement.verdicts:
        for kind in ("broken", "fixed") if verdict.change else ():
            for subset, example_id in getattr(verdict.change, kind):
                flips[verdict.name.partition("/")[0], subset, example_id].add(kind)
    run, mode = condition.run, for_spreadsheet(condition.run.mode.name)
    for section in run.sections:
        method, place = section.method, (section.benchmark, section.subset)
        names = map(for_spreadsheet, [run.mode.demos or "", method.scorer, method.protocol, *place])
        shared = [for_spreadsheet(run.model), run.mode.shots, *names, section.is_sample]
        measured = {measure.across for measure in section.measures}
        for outcome in section.outcomes:
            example = outcome.example
            yield [
                *shared,
                for_spreadsheet(example.id),
                outcome.is_right(),
                outcome.is_right("captions") if "captions" in measured else "",
                outcome.is_right("images") if "images" in measured else "",
                example.counted,
                " ".join(sorted(flips.get((*place, example.id), ()))),
                for_spreadsheet(example.group or ""),
                for_spreadsheet(" | ".join(example.tags)),
                for_spreadsheet(" | ".join(picture.name for picture in example.images)),
                outcome.scores and list(map(list, outcome.scores)),
                outcome.blind_scores and list(map(list, outcome.blind_scores)),
                for_spreadsheet(" | ".join(outcome.details.get("replies", ()))),
                for_spreadsheet(outcome.error or ""),
                CSV_FORMAT,
                mode,
                *map(for_spreadsheet, example.captions),
            ]
