"""A run's folder: results.jsonl, pending.jsonl and summary.json."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from pytest_vlmcomp.errors import UsageError, VlmcompError
from pytest_vlmcomp.examples.measure import Shape, usual_measures
from pytest_vlmcomp.files.storage import replacing, write_text
from pytest_vlmcomp.results.lines import (
    Line,
    example_from,
    example_line,
    outcome_from,
    outcome_line,
)
from pytest_vlmcomp.results.metrics import breakdown, metrics_of
from pytest_vlmcomp.results.run import ModeRun, Run, Section
from pytest_vlmcomp.results.versioned import read_versioned, reading

FORMAT = 2
RESULTS, PENDING, SUMMARY = "results.jsonl", "pending.jsonl", "summary.json"
REPORTS = "verdicts.json", "summary.md", "results.csv", "report.html"
"""What later steps put beside a run."""
_REMEDY = "Run the evaluation again; cached scores are reused."

Parsed = TypeVar("Parsed")


def write_run(run: Run, folder: Path) -> None:
    summary = json.dumps(_summary(run), indent=2) + "\n"
    # The summary goes first and comes back last, so that a kill never leaves a mix of two runs.
    try:
        (folder / SUMMARY).unlink(missing_ok=True)
    except OSError as error:
        raise VlmcompError(f"Could not write to {folder}: {error.strerror or error}") from error
    _write_lines(folder / RESULTS, run, lambda section: map(outcome_line, section.outcomes))
    _write_lines(folder / PENDING, run, lambda section: map(example_line, section.pending))
    write_text(folder / SUMMARY, summary)


def clear_run(folder: Path) -> None:
    """Make the folder, and take an earlier run out of it, lest its files pass for the next's."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / SUMMARY).exists() and (folder / RESULTS).exists():
            for name in (SUMMARY, RESULTS, PENDING, *REPORTS):
                (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write results to {folder}: {error.strerror}.") from error


def read_run(folder: Path) -> Run:
    if not (folder / SUMMARY).is_file():
        raise UsageError(f"{folder} is not the folder of a finished run: it has no {SUMMARY}.")
    with reading(folder / SUMMARY, _REMEDY):
        summary = read_versioned(folder / SUMMARY, FORMAT)
        outline = _outline(summary)
        counts = [
            [
                (section["tried"], section["not_tried"], section["rules"].get("paired_prefix", ""))
                for section in entry["sections"]
            ]
            for entry in summary["runs"]
        ]
    outcomes = _read_lines(folder / RESULTS, outcome_from)
    any_pending = any(pending for entry in counts for _, pending, _ in entry)
    pending = _read_lines(folder / PENDING, example_from) if any_pending else {}

    def filled(number: int, section: Section, stored: tuple[int, int, str]) -> Section:
        key = number, section.benchmark, section.subset
        tried, left = tuple(outcomes.get(key, ())), tuple(pending.get(key, ()))
        ids = {outcome.example.id for outcome in tried} | {example.id for example in left}
        if (len(tried), len(left)) != stored[:2] or len(ids) != len(tried) + len(left):
            raise UsageError(
                f"{folder} is damaged: its rows of {section.benchmark}/{section.subset} are not "
                f"those that {SUMMARY} counts. {_REMEDY}"
            )
        section = replace(section, outcomes=tried, pending=left)
        if section.measures:
            return section
        # Format 1 named no measures.
        shape = section.examples[0].shape if ids else Shape(1, 2)
        return replace(section, measures=usual_measures(section.subset, shape, stored[2]))

    runs = []
    for number, run in enumerate(outline.runs):
        pairs = zip(run.sections, counts[number], strict=True)
        runs.append(replace(run, sections=tuple(filled(number, *pair) for pair in pairs)))
    return replace(outline, runs=tuple(runs))


def _write_lines(path: Path, run: Run, lines_of: Callable[[Section], Iterable[Line]]) -> None:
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
                    "benchmark": section.benchmark,
                    "subset": section.subset,
                }
                opening = encode(shared).removesuffix("}")
                file.writelines(f"{opening},{encode(line)[1:]}\n" for line in lines_of(section))


def _read_lines(
    path: Path, parse: Callable[[Line], Parsed]
) -> Mapping[tuple[int, str, str], list[Parsed]]:
    rows: dict[tuple[int, str, str], list[Parsed]] = defaultdict(list)
    with reading(path, _REMEDY), path.open(encoding="utf-8") as file:
        for number, text in enumerate(file, 1):
            try:
                line = json.loads(text)
                rows[line["run"], line["benchmark"], line["subset"]].append(parse(line))
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"line {number} is not a result ({error})") from error
    return rows


def _summary(run: Run) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "started": run.started,
        "commit": run.commit,
        "shard": run.shard,
        "stopped": run.stopped,
        "failed_items": run.failed_items,
        "left_out": run.left_out,
        "selection": run.selection,
        "options": run.options,
        "gating": asdict(run.gating),
        "runs": [_mode_summary(mode_run) for mode_run in run.runs],
    }


def _mode_summary(run: ModeRun) -> dict[str, Any]:
    outcomes = [outcome for section in run.sections for outcome in section.outcomes]
    return {
        "model": run.model,
        "mode": run.mode.name,
        **asdict(run.mode),
        "scoring_seconds": run.scoring_seconds,
        "scored": sum(outcome.is_scored for outcome in outcomes),
        "cached": sum(outcome.cached for outcome in outcomes),
        "truncated": sum(outcome.details.get("truncated", 0) for outcome in outcomes),
        "usage": dict(run.usage),
        "metrics": {
            metric.name: {key: value for key, value in asdict(metric).items() if key != "name"}
            for metric in metrics_of(run)
            if metric.n  # Without rows there is no accuracy, and 0 would pass for one.
        },
        "baseline_name": run.baseline_name,
        "preset": run.preset,
        "spec": run.spec,
        "references": dict(run.references),
        "without_eval_file": run.without_eval_file,
        "model_facts": dict(run.model_facts),
        "notes": run.notes,
        "subset_names": dict(run.subset_names),
        "unavailable": dict(run.unavailable),
        "sections": [_section_summary(section) for section in run.sections],
    }


def _section_summary(section: Section) -> dict[str, Any]:
    return {
        "benchmark": section.benchmark,
        "subset": section.subset,
        "tried": len(section.outcomes),
        "not_tried": len(section.pending),
        "limit": section.limit,
        "seed": section.seed,
        "is_sample": section.is_sample,
        "decided_early": section.decided_early,
        "source": section.source,
        "rules": asdict(section.rules),
        "measures": list(map(asdict, section.measures)),
        "method": asdict(section.method),
        "breakdown": {
            name: {"accuracy": accuracy, "n": rows}
            for name, (accuracy, rows) in breakdown(section).items()
        },
    }


def _outline(summary: dict[str, Any]) -> Run:
    """The run without its rows. Derived figures are ignored, and computed again when needed."""
    runs = [
        {
            **entry,
            "mode": {**entry, "shots": entry["shots"]},
            "sections": [
                {"measures": (), **section, "outcomes": ()} for section in entry["sections"]
            ],
        }
        for entry in summary["runs"]
    ]
    return TypeAdapter(Run).validate_python({**summary, "runs": runs})
