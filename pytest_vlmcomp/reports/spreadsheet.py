"""Every tried example as a row of a CSV file."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from pytest_vlmcomp.examples.measure import Across
from pytest_vlmcomp.files.storage import replacing
from pytest_vlmcomp.gate.verdict import Judgement
from pytest_vlmcomp.reports.flips import Flip, flips_of
from pytest_vlmcomp.reports.printable import one_line
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Run, Section

FORMAT = 1
_HEADER = (
    *("model", "shots", "demos", "scorer", "protocol", "benchmark", "subset", "sample"),
    *("id", "correct", "text_correct", "image_correct", "counted", "change", "group", "tags"),
    *("images", "scores", "blind_scores", "replies", "error", "format", "mode"),
)
# Where a formula could start: at the front, or after a semicolon, which some locales split on.
# The last four are the full-width forms of the first four.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")


def write_csv(run: Run, judgements: Sequence[Judgement], path: Path) -> None:
    judged = {(judgement.model, judgement.mode): judgement for judgement in judgements}
    most_captions = max(
        (
            len(outcome.example.captions)
            for mode_run in run.runs
            for section in mode_run.sections
            for outcome in section.outcomes
        ),
        default=0,
    )
    with replacing(path) as file:
        # Excel reads UTF-8 only after a byte-order mark.
        file.write("\ufeff")
        writer = csv.writer(file)
        writer.writerow([*_HEADER, *(f"caption_{number}" for number in range(most_captions))])
        for mode_run in run.runs:
            flips = flips_of(judged.get((mode_run.model, mode_run.mode.name)))
            for section in mode_run.sections:
                shared = _section_cells(mode_run, section)
                asked = {measure.across for measure in section.measures}
                for outcome in section.outcomes:
                    key = section.benchmark, section.subset, outcome.example.id
                    cells = _outcome_cells(outcome, mode_run.mode.name, asked, flips.get(key, ()))
                    padding = [""] * (most_captions - len(outcome.example.captions))
                    writer.writerow(shared + cells + padding)


def _section_cells(run: ModeRun, section: Section) -> list[object]:
    method = section.method
    names = run.mode.demos or "", method.scorer, method.protocol, section.benchmark, section.subset
    return [as_text(run.model), run.mode.shots, *map(as_text, names), section.is_sample]


def _outcome_cells(
    outcome: Outcome, mode: str, asked: set[Across], flips: Sequence[Flip]
) -> list[object]:
    example = outcome.example
    return [
        as_text(example.id),
        outcome.correct,
        outcome.text_correct if "captions" in asked else "",
        outcome.image_correct if "images" in asked else "",
        example.counted,
        " ".join(sorted({flip.kind for flip in flips})),
        as_text(example.group or ""),
        as_text(" | ".join(example.tags)),
        as_text(" | ".join(picture.name for picture in example.images)),
        outcome.scores and list(map(list, outcome.scores)),
        outcome.blind_scores and list(map(list, outcome.blind_scores)),
        as_text(" | ".join(outcome.details.get("replies", ()))),
        as_text(outcome.error or ""),
        FORMAT,
        as_text(mode),
        *map(as_text, example.captions),
    ]


def as_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    # Nearly every cell is ordinary, and this test is several times faster than the patterns.
    if not text or (text[0].isalnum() and ";" not in text and text.isprintable()):
        return text
    return _FORMULA.sub(r"\1'", one_line(text))
