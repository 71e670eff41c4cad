"""A run's folder: results.jsonl, pending.jsonl and summary.json."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pytest_vlmcomp.errors import UsageError
from pytest_vlmcomp.examples.example import Example
from pytest_vlmcomp.examples.measure import Shape, usual_measures
from pytest_vlmcomp.files.storage import replacing, write_text
from pytest_vlmcomp.results.metrics import breakdown, metrics_of
from pytest_vlmcomp.results.outcome import Outcome
from pytest_vlmcomp.results.run import ModeRun, Run, Section
from pytest_vlmcomp.results.versioned import (
    Fields,
    cause_of,
    fields_of,
    misreads_prose,
    parse,
    read_versioned,
    reading,
)

FORMAT = 2
RESULTS, PENDING, SUMMARY = "results.jsonl", "pending.jsonl", "summary.json"
REPORTS = "verdicts.json", "summary.md", "results.csv", "report.html"
"""What later steps put beside a run."""
_REMEDY = "Run the evaluation again; cached scores are reused."


def write_run(run: Run, folder: Path) -> None:
    summary = {"format": FORMAT, **fields_of(run, "runs"), "runs": list(map(_summary, run.runs))}
    # The summary is removed first and written last, so that a kill never leaves a mix of two runs.
    remove_files(folder, SUMMARY)
    _write_lines(folder / RESULTS, run, lambda section: map(_outcome_line, section.outcomes))
    _write_lines(folder / PENDING, run, lambda section: map(_line, section.pending))
    write_text(folder / SUMMARY, json.dumps(summary, indent=2) + "\n")


def clear_run(folder: Path) -> None:
    """Make the folder, and remove an earlier run from it, so that the two cannot be confused."""
    has_run = (folder / SUMMARY).exists() and (folder / RESULTS).exists()
    remove_files(folder, *((SUMMARY, RESULTS, PENDING, *REPORTS) if has_run else ()))


def remove_files(folder: Path, *names: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write results to {folder}: {error.strerror}.") from error


def read_run(folder: Path) -> Run:
    """The metrics and other derived figures in the files are ignored, and computed again."""
    if not (folder / SUMMARY).is_file():
        raise UsageError(f"{folder} is not the folder of a finished run: it has no {SUMMARY}.")
    with reading(folder / SUMMARY, _REMEDY):
        summary = read_versioned(folder / SUMMARY, FORMAT)
        entries = [
            (number, entry)
            for number, mode_run in enumerate(summary["runs"])
            for entry in mode_run["sections"]
        ]
        outcomes = _read_lines(folder / RESULTS, _outcome_from)
        pending = {}
        if any(entry["not_tried"] for _, entry in entries):
            pending = _read_lines(folder / PENDING, lambda line: parse(Example, line))
        for number, entry in entries:
            key = number, entry["benchmark"], entry["subset"]
            _add_rows(entry, outcomes.get(key, []), pending.get(key, []), folder)
        for mode_run in summary["runs"]:
            # In the file, `mode` is the mode's name, and its settings stand beside it.
            mode_run.update(mode=dict(mode_run), misreads_prose=misreads_prose(mode_run))
        return parse(Run, summary)


def _add_rows(entry: Fields, tried: list[Outcome], pending: list[Example], folder: Path) -> None:
    examples = [*(outcome.example for outcome in tried), *pending]
    is_repeated = len({example.id for example in examples}) < len(examples)
    if is_repeated or (len(tried), len(pending)) != (entry["tried"], entry["not_tried"]):
        raise UsageError(
            f"{folder} is damaged: its rows of {entry['benchmark']}/{entry['subset']} are not "
            f"those that {SUMMARY} counts. {_REMEDY}"
        )
    entry.update(outcomes=tried, pending=pending)
    if "measures" not in entry:  # Format 1 named no measures.
        shape = examples[0].shape if examples else Shape(1, 2)
        prefix = entry["rules"].get("paired_prefix", "")
        entry["measures"] = usual_measures(entry["subset"], shape, prefix)


def _line(row: Example | Outcome) -> Fields:
    return fields_of(row, with_defaults=False)


def _outcome_line(outcome: Outcome) -> Fields:
    fields = _line(outcome)
    return {**fields.pop("example"), "correct": outcome.correct, "content": "", **fields}


def _outcome_from(line: Fields) -> Outcome:
    outcome = parse(Outcome, {**line, "example": line})
    widths = [len(line["captions"])] * len(line["images"])
    for scores in (outcome.scores, outcome.blind_scores):
        if scores is not None and list(map(len, scores)) != widths:
            raise ValueError("the scores do not match the images and captions")
    return outcome


def _write_lines(path: Path, run: Run, lines_of: Callable[[Section], Iterable[Fields]]) -> None:
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    with replacing(path) as file:
        for number, mode_run in enumerate(run.runs):
            for section in mode_run.sections:
                shared = {
                    "format": FORMAT,
                    "run": number,
                    "model": mode_run.model,
                    "mode": mode_run.mode.name,
                    "shots": mode_run.mode.shots,
                    "demos": mode_run.mode.demos,
                    "scorer": section.method.scorer,
                }
                place = {"benchmark": section.benchmark, "subset": section.subset}
                # Encoded once, since a run can have 100,000 lines.
                opening = encode(shared).removesuffix("}")
                for line in lines_of(section):
                    file.write(f"{opening},{encode(line | place).removeprefix('{')}\n")


def _read_lines(path: Path, row_from: Callable[[Fields], Any]) -> dict[object, list[Any]]:
    """The rows by the number of their run, their benchmark and their subset."""
    rows: dict[object, list[Any]] = defaultdict(list)
    with reading(path, _REMEDY), path.open(encoding="utf-8") as file:
        for number, text in enumerate(file, 1):
            try:
                line = json.loads(text)
                rows[line["run"], line["benchmark"], line["subset"]].append(row_from(line))
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"line {number} is not a result ({cause_of(error)})") from error
    return rows


def _summary(run: ModeRun) -> Fields:
    outcomes = [outcome for section in run.sections for outcome in section.outcomes]
    return {
        "model": run.model,
        "mode": run.mode.name,
        **fields_of(run.mode),
        "scored": sum(outcome.is_scored for outcome in outcomes),
        "cached": sum(outcome.cached for outcome in outcomes),
        "truncated": sum(outcome.details.get("truncated", 0) for outcome in outcomes),
        # Without rows there is no accuracy, and 0 would look like one.
        "metrics": {each.name: fields_of(each, "name") for each in metrics_of(run) if each.n},
        **fields_of(run, "mode", "sections", "misreads_prose"),
        "sections": list(map(_section_summary, run.sections)),
    }


def _section_summary(section: Section) -> Fields:
    return {
        **fields_of(section, "outcomes", "pending"),
        "tried": len(section.outcomes),
        "not_tried": len(section.pending),
        "breakdown": {
            name: {"accuracy": accuracy, "n": rows}
            for name, (accuracy, rows) in breakdown(section).items()
        },
    }
